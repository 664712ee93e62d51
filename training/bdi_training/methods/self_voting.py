"""What TTRL on plans and on transcripts share: the settings, the tasks, and when to stop."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Literal

from pydantic import Field

from bdi_training.job import Job
from bdi_training.optim.method import LearningRate
from bdi_training.optim.online import Online, OnlineSettings

_WINDOW = 5
_FULL_AGREEMENT, _COLLAPSED_SAMENESS, _VARIED_SAMENESS = 0.98, 0.9, 0.6


class TtrlSettings(OnlineSettings):
    # The vote ratifies whatever the policy drifts to, so the steps are small and limited in number.
    learning_rate: LearningRate = 3e-4
    votes: int = Field(
        12, ge=2, le=64, description="Samples that vote. Only `group` of them are trained on."
    )
    group: int = Field(4, ge=2, le=64, description="Samples in a group.")
    vote: Literal["exact", "similar"] = Field(
        "exact", description="How votes are matched: `exact` plans, or `similar` graphs."
    )


class SelfVoting(Online[TtrlSettings]):
    """Of a task, TTRL reads only the conversation and the tools: no reference, score or result."""

    name = "ttrl"
    most_steps = 120

    def __init__(self, job: Job, settings: TtrlSettings) -> None:
        super().__init__(job, settings)
        self.steps = settings.steps or self.most_steps
        wanted = (
            'give --env, or log requests with BDIMiddleware(mode="observe"); they need no score'
        )
        self.gather_tasks(job.traffic, wanted, labels=False)

    def after_step(self, figures: Mapping[str, float]) -> str | None:
        if not self.can_pause:  # Steps that share their samples count once.
            return None
        history = self.state.setdefault("history", [])
        history.append((figures["reward"], figures["sameness"]))
        return collapse(history)


def extremes(rewards: Sequence[float], count: int) -> list[int]:
    """Return the indices of `count` lowest and highest rewards, so that a rare winner is kept."""
    ranked = sorted(range(len(rewards)), key=rewards.__getitem__)
    return ranked[: count // 2] + ranked[len(ranked) - (count - count // 2) :]


def collapse(history: list[tuple[float, float]]) -> str | None:
    """Return a reason to stop if the policy has collapsed or its samples all agree.

    For each step, `history` holds the mean agreement with the majority, and the share of requests
    whose winning plans have the most common sequence of tools.
    """
    if len(history) < 2 * _WINDOW:
        return None
    (_, was), (majority, sameness) = (
        map(fmean, zip(*steps, strict=True)) for steps in (history[:_WINDOW], history[-_WINDOW:])
    )
    if sameness >= _COLLAPSED_SAMENESS and was <= _VARIED_SAMENESS:
        return "it is collapsing, and writes the same plan for different requests"
    return (
        "its samples all agree, so a vote can teach no more"
        if majority >= _FULL_AGREEMENT
        else None
    )

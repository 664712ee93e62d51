"""TTRL (arXiv 2504.16084): with no labels, the plan that most samples agree on is rewarded."""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import ClassVar, Literal

from pydantic import Field

from bdi_adapters import voting
from bdi_plugin import Plan
from bdi_plugin.extend import BDIError
from bdi_training.environments.logged_turns import LoggedTurn
from bdi_training.environments.types import Task
from bdi_training.job import Job, Requirements, Trained
from bdi_training.methods.chain import from_a_warm_start
from bdi_training.methods.stage_vote import StageVote
from bdi_training.optim.method import LearningRate
from bdi_training.optim.objectives import credited
from bdi_training.optim.online import Experience, Online, OnlineSettings
from bdi_training.optim.samples import Rollout

_WINDOW, _MOST_STEPS = 5, 120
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


class Ttrl(Online[TtrlSettings]):
    """TTRL reads only a task's request and tools: no reference, category, score or tool result."""

    name = "ttrl"
    on_transcripts: ClassVar = {"prompts": 16, "least_tokens": 16, "watched": 0}

    def __init__(self, job: Job, settings: TtrlSettings) -> None:
        super().__init__(job, settings)
        if settings.search:
            raise BDIError("ttrl has no scores, so it cannot `search` for a success")
        self.steps = settings.steps or _MOST_STEPS
        wanted = (
            'give --env, or log requests with BDIMiddleware(mode="observe"); they need no score'
        )
        self.gather_tasks(job.traffic, wanted, labels=False)

    def category(self, task: Task) -> str:
        # A logged turn's category says only how far its conversation had come.
        return task.category if isinstance(task.data, LoggedTurn) else ""

    def explore(self, done: float, rng: random.Random) -> Experience:
        settings, batch = self.settings, Experience()
        tasks = self.curriculum.draw(settings.prompts, done, rng)
        size = max(settings.votes, settings.group)
        polls, shapes = [], Counter[tuple[str, ...]]()
        for group in self.sampler.groups(
            self.environment, tasks, size, rng, temperature=settings.temperature, execute=False
        ):
            polls.append(poll := self._poll(group))
            if self.job.transcript:
                self.curriculum.note(group[0].task, fmean(poll.agreement))
            if poll.winner is None:
                batch.groups.append([])
                continue
            kept = extremes(poll.agreement, settings.group)
            episodes = [[turn.sample for turn in group[at].turns] for at in kept]
            rewards = [poll.agreement[at] for at in kept]
            batch.groups.append(credited(episodes, rewards, 1))
            self.note(batch, group[0].task, group[poll.winner])
            shapes[tuple(step.tool for step in (poll.plans[poll.winner] or Plan()).steps)] += 1
        batch.figures = {
            "reward": fmean(fmean(poll.agreement) for poll in polls),
            "abstained": fmean(poll.winner is None for poll in polls),
            "sameness": max(shapes.values(), default=0) / len(polls),
        }
        return batch

    def _poll(self, group: list[Rollout]) -> voting.PlanVote | StageVote:
        likeness = voting.identical if self.settings.vote == "exact" else voting.similarity
        if self.job.transcript:
            return StageVote([rollout.run for rollout in group], likeness)
        texts = [r.turns[0].text if r.turns and not r.turns[0].cut_off else None for r in group]
        assert group[0].episode is not None
        catalog = self.sampler.runner.catalog(group[0].episode)
        return voting.PlanVote(texts, group[0].run, catalog, self.style.ends, likeness)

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


@Requirements(
    reads_transcripts=True, prefers_plans=True, scored_runs="never", reference_plans="to start"
)
def train(job: Job) -> Trained:
    return from_a_warm_start(Ttrl, job, TtrlSettings.of(job.settings))

"""Replays the turns that went to the host regardless, to see how the live adapter would do."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from scipy.stats import binomtest

from bdi_adapters.canary import SPOT_CHECK
from bdi_adapters.manifest import Manifest
from bdi_adapters.planner import LocalPlanner
from bdi_adapters.registry import Registry
from bdi_adapters.stages import MinConfidence
from bdi_plugin import Run
from bdi_plugin.extend import Logs, handover_of
from bdi_training.evaluation.figures import Figures, Share, figures_of
from bdi_training.evaluation.replay import ReplayAgent
from bdi_training.evaluation.thresholds import behind_cascade

CHECKED_EVERY = 50
_MOST_TURNS, _LEAST_FALL, _SIGNIFICANCE = 200, 0.1, 0.01


class Check(NamedTuple):
    figures: Figures
    unsafe: bool
    """Whether its wrong writes are shown to be above the rate that it was allowed."""
    drifted: bool
    """Whether it is shown to be right over 10 points less often than at the gate."""

    def __str__(self) -> str:
        right, wrong = self.figures.right, self.figures.wrong_writes
        writes = f"had a wrong write in {wrong}" if wrong.of else "made no write"
        return f"on the host's latest turns it was right in {right}, and {writes}"


def spot_checked(live: Manifest, runs: Sequence[Run], lessons: Collection[str]) -> list[Run]:
    """Return the latest spot checks that are newer than the adapter, oldest first."""
    newer = (run for run in runs if run.created > live.created and run.id in lessons)
    return [run for run in newer if handover_of(run) == SPOT_CHECK][-_MOST_TURNS:]


def check(
    live: Manifest, registry: Registry, logs: Logs, run_ids: Collection[str], allowed: float
) -> Check:
    """Replay these runs through the live adapter. `allowed` is the rate of wrong writes."""
    narrowed = (
        replace(one, taught={at: run for at, run in one.taught.items() if run in run_ids})
        for one in logs.conversations
    )
    conversations = [one for one in narrowed if one.taught]
    planner = LocalPlanner(adapter=live.version, registry=registry.location, home=registry.home)
    replayed = ReplayAgent(planner, logs.catalog, conversations).replay(conversations)
    turns = [turn for own in replayed for turn in own]
    least = MinConfidence.of(live.thresholds)
    figures = figures_of(turns, behind_cascade(turns, least))
    at_the_gate = (live.gate or {}).get("figures", {}).get("right") or 0.0
    return Check(
        figures,
        unsafe=_is_shown(figures.wrong_writes, "greater", allowed),
        drifted=_is_shown(figures.right, "less", max(at_the_gate - _LEAST_FALL, 0)),
    )


def _is_shown(share: Share, side: str, rate: float) -> bool:
    return bool(share.of and binomtest(*share, rate, alternative=side).pvalue < _SIGNIFICANCE)

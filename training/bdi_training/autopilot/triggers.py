"""Decides whether the logs hold enough that is new to be worth a training."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from scipy.stats import fisher_exact

from bdi_adapters.canary import SPOT_CHECK
from bdi_adapters.manifest import Manifest
from bdi_plugin import Run
from bdi_plugin.extend import Logs, handover_of

_GROWTH, _PLENTY = 0.5, 2_000
_USUAL_TURNS, _RECENT_TURNS, _LEAST_TURNS = 200, 100, 30
_LEAST_RISE, _SIGNIFICANCE = 0.1, 0.01


class Trigger(NamedTuple):
    """A reason to train, with the figures behind it."""

    reason: str
    figures: dict[str, Any]


def enough(kept: int, least: int) -> int:
    """Return how many new lessons are worth a training, beside `kept` old ones."""
    return max(least, min(math.ceil(_GROWTH * kept), _PLENTY))


def why_train(
    lessons: set[str], seen: set[str], least: int, alarm: Trigger | None, tries: int
) -> Trigger | None:
    """Return the reason to train now, or None.

    Args:
        lessons: The ids of the runs that a training could use now.
        seen: Those that the last training could use.
        least: The fewest new lessons that are ever worth a training.
        alarm: A sign that the live adapter has fallen behind, if there is one.
        tries: The trainings since the live adapter went live. Each doubles what an alarm needs,
            so that one that no training can silence does not keep the machine busy.
    """
    new, kept = len(lessons - seen), len(lessons & seen)
    figures = {"lessons": len(lessons), "new": new}
    if alarm and new >= least * 2**tries:
        return Trigger(f"{alarm.reason}, and {new:,} turns are new", figures | alarm.figures)
    if new >= enough(kept, least):
        return Trigger(f"{new:,} of the {len(lessons):,} turns to learn from are new", figures)
    return None


def changed_tools(live: Manifest, logs: Logs) -> Trigger | None:
    """Report the tools whose new schema has been called enough to be learned."""
    learned = live.transcript.tools if live.transcript else {}
    changed = [t.name for t in logs.catalog if t.name in learned and learned[t.name].is_outdated(t)]
    return Trigger(f"{', '.join(changed)} changed", {"changed": changed}) if changed else None


def rising_handovers(live: Manifest, runs: Sequence[Run]) -> Trigger | None:
    """Compare the live adapter's latest turns with its first. `runs` are oldest first."""
    reasons = (handover_of(run) for run in runs if _is_served(run, live))
    handed = [reason is not None for reason in reasons if reason != SPOT_CHECK]
    recent = handed[-min(_RECENT_TURNS, len(handed) // 2) :]
    usual = handed[: min(_USUAL_TURNS, len(handed) - len(recent))]
    if len(usual) < _LEAST_TURNS:
        return None
    now, before = sum(recent) / len(recent), sum(usual) / len(usual)
    table = [[sum(side), len(side) - sum(side)] for side in (recent, usual)]
    if now - before < _LEAST_RISE or fisher_exact(table, "greater").pvalue >= _SIGNIFICANCE:
        return None
    figures = {"handovers_before": before, "handovers_now": now}
    return Trigger(f"hand-overs rose from {before:.0%} to {now:.0%} of turns", figures)


def _is_served(run: Run, live: Manifest) -> bool:
    # A cascade that gives a whole turn to its big model does not name the adapter that it tried.
    tried = run.adapter == live.version or (
        run.adapter is None and handover_of(run) not in (None, "no adapter", "error")
    )
    return tried and run.finished and not run.evaluation and run.created > live.created

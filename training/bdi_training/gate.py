"""Decides whether a candidate may replace what is live, from both on the same held-out tasks."""

from collections.abc import Sequence
from typing import Any

from scipy.stats import binomtest

from bdi_training.evaluation import Trial

MARGIN = 0.03
_SIGNIFICANCE = 0.05


def rate(trials: Sequence[Trial]) -> dict[str, Any]:
    """The share of successes, with its 95% Wilson interval."""
    wins = sum(trial.success for trial in trials)
    low, high = binomtest(wins, len(trials)).proportion_ci(method="wilson")
    return {
        "success": wins / len(trials),
        "low": float(low),
        "high": float(high),
        "tasks": len(trials),
    }


def chance(first: Sequence[Trial], second: Sequence[Trial], side: str = "greater") -> float:
    """McNemar's exact test: by default, the one-sided p-value that `first` is better."""
    decided = [a.success for a, b in zip(first, second, strict=True) if a.success != b.success]
    return float(binomtest(sum(decided), len(decided), alternative=side).pvalue) if decided else 1.0


def within(trials: Sequence[Trial], category: str | None) -> list[Trial]:
    return [trial for trial in trials if category in (None, trial.category)]


def judge(
    candidate: Sequence[Trial], incumbent: Sequence[Trial], floor: float = 0.0
) -> dict[str, Any]:
    new, old, p = rate(candidate), rate(incumbent), chance(candidate, incumbent)
    worse_in = [
        category
        for category in sorted({trial.category for trial in candidate} - {""})
        if chance(within(incumbent, category), within(candidate, category)) < _SIGNIFICANCE
    ]
    if not new["success"] or new["success"] < floor:
        passed, verdict = False, f"below the floor of {floor:.0%}" if floor else "it solved nothing"
    elif worse_in:
        passed, verdict = False, f"significantly worse on {', '.join(worse_in)}"
    elif p < _SIGNIFICANCE:
        passed, verdict = True, "better"
    elif (
        new["success"] >= old["success"] - MARGIN and chance(incumbent, candidate) >= _SIGNIFICANCE
    ):
        passed, verdict = True, f"no worse, within {MARGIN:.0%}"
    else:
        passed, verdict = False, "worse"
    figures = f"{new['success']:.0%} against {old['success']:.0%} on {len(candidate)} tasks"
    summary = f"{'passed' if passed else 'refused'} ({verdict}): {figures}"
    return {"passed": passed, "summary": summary, "candidate": new, "incumbent": old, "p": p}

"""Decides whether a candidate may replace the live adapter, from their trials of the same tasks."""

from collections.abc import Sequence
from typing import Any

from scipy.stats import binomtest

from bdi_training.evaluation.trials import Trial

MARGIN = 0.03
_SIGNIFICANCE = 0.05


def success_rate(trials: Sequence[Trial]) -> dict[str, Any]:
    """The share of successes, with its 95% Wilson interval."""
    wins = sum(trial.success for trial in trials)
    low, high = binomtest(wins, len(trials)).proportion_ci(method="wilson")
    return {
        "success": wins / len(trials),
        "low": float(low),
        "high": float(high),
        "tasks": len(trials),
    }


def mcnemar_pvalue(first: Sequence[Trial], second: Sequence[Trial], side: str = "greater") -> float:
    """McNemar's exact test: by default, the one-sided p-value that `first` is better."""
    decided = [a.success for a, b in zip(first, second, strict=True) if a.success != b.success]
    return float(binomtest(sum(decided), len(decided), alternative=side).pvalue) if decided else 1.0


def within(trials: Sequence[Trial], category: str | None) -> list[Trial]:
    return [trial for trial in trials if category in (None, trial.category)]


def with_calls(trials: Sequence[Trial]) -> list[Trial]:
    """Keep the trials that need a tool call, or all of them if none does.

    Success is measured on these, so that a planner earns nothing by never calling a tool.
    """
    return [trial for trial in trials if trial.needs_call] or list(trials)


def gate_verdict(
    candidate: Sequence[Trial], incumbent: Sequence[Trial] | None, floor: float = 0.0
) -> dict[str, Any]:
    """Decide whether the candidate passes, from both planners' trials of the same tasks.

    `incumbent` is None if no adapter is live. An untrained model solves next to nothing, so it is
    taken to solve nothing, and no time is spent on it.
    """
    if incumbent is None:
        incumbent = [trial._replace(success=False) for trial in candidate]
    worse_in = [
        category
        for category in sorted({trial.category for trial in candidate} - {""})
        if mcnemar_pvalue(within(incumbent, category), within(candidate, category)) < _SIGNIFICANCE
    ]
    quiet = [trial.success for trial in candidate if not trial.needs_call]
    candidate, incumbent = with_calls(candidate), with_calls(incumbent)
    new, old, p = (
        success_rate(candidate),
        success_rate(incumbent),
        mcnemar_pvalue(candidate, incumbent),
    )
    if not new["success"] or new["success"] < floor:
        passed, verdict = False, f"below the floor of {floor:.0%}" if floor else "it solved nothing"
    elif worse_in:
        passed, verdict = False, f"significantly worse on {', '.join(worse_in)}"
    elif quiet and binomtest(sum(quiet), len(quiet), alternative="less").pvalue < _SIGNIFICANCE:
        passed, verdict = False, "it calls tools in most turns that need none"
    elif p < _SIGNIFICANCE:
        passed, verdict = True, "better"
    elif (
        new["success"] >= old["success"] - MARGIN
        and mcnemar_pvalue(incumbent, candidate) >= _SIGNIFICANCE
    ):
        passed, verdict = True, f"no worse, within {MARGIN:.0%}"
    else:
        passed, verdict = False, "worse"
    figures = f"{new['success']:.0%} against {old['success']:.0%} on {len(candidate)} tasks"
    summary = f"{'passed' if passed else 'refused'} ({verdict}): {figures}"
    return {"passed": passed, "summary": summary, "candidate": new, "incumbent": old, "p": p}

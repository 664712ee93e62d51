"""Counts the plans and calls that each rule refused, and the calls that it only logged."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from bdi_plugin import Run

_MOST_RULES = 50


@dataclass
class RuleRow:
    """One rule's counts, with the id of the latest run that broke it and what that was told."""

    rule: str
    plans: float = 0
    calls: float = 0
    logged: float = 0
    run: str = ""
    message: str = ""


def refusals_by_rule(samples: Iterable[tuple[float, Sequence[Run]]]) -> list[RuleRow]:
    """Return the rules that were broken, the commonest first.

    Args:
        samples: For each period, oldest first, how many runs a sampled one stands for, and the
            sampled runs, newest first.
    """
    rows: dict[str, RuleRow] = {}

    def latest(rule: str, run: Run, message: str) -> RuleRow:
        row = rows.setdefault(rule, RuleRow(rule))
        row.run, row.message = run.id, message
        return row

    for scale, runs in samples:
        for run in reversed(runs):
            # A plan that was repaired has problems too, but it was accepted.
            for turn in (turn for turn in run.turns if not turn.accepted):
                for rule, message in {p.rule: p.message for p in turn.problems if p.rule}.items():
                    latest(rule, run, message).plans += scale
            for call in run.steps:
                for rule in call.refused_by:
                    latest(rule, run, call.error or "").calls += scale
                for rule in call.flagged_by:
                    latest(rule, run, f"a call of {call.tool}").logged += scale
    return sorted(rows.values(), key=lambda row: -row.plans - row.calls - row.logged)[:_MOST_RULES]

"""Recovers what each subgoal of a logged run asked for."""

from contextlib import suppress
from typing import Any

from bdi_plugin.errors import PlanSyntaxError
from bdi_plugin.plans.plan import Plan
from bdi_plugin.plans.splicing import expanded
from bdi_plugin.plans.values import UnresolvedError, resolve
from bdi_plugin.records.run import Run
from bdi_plugin.records.tool_results import results_by_step


def subgoal_arguments(run: Run) -> dict[str, dict[str, Any]]:
    """Return the resolved arguments of each `bdi.subgoal` step that was planned, by step id.

    The stored plan has its subgoals replaced by their steps, so it is built again from the turns.
    A run that was revised or repaired cannot be built again, and may give fewer or none.
    """
    results = results_by_step(run.plan or Plan(), run.steps)
    whole, found = Plan(), {}
    with suppress(PlanSyntaxError, UnresolvedError, KeyError):
        for turn in (turn for turn in run.turns if turn.accepted):
            part = Plan.parse(turn.output)
            if turn.subgoal:
                found[turn.subgoal] = resolve(whole.by_id[turn.subgoal].args, results)
            whole = expanded(whole, turn.subgoal, part) if turn.subgoal else part
    return found

"""Adds the missing ordering edges that preconditions, conflicts or a policy call for."""

from dataclasses import replace

from bdi_hooks.planning.actions import actions_of
from bdi_hooks.planning.orders import secured, working_order
from bdi_hooks.planning.space import Space
from bdi_plugin import Catalog, Plan, hookimpl
from bdi_plugin.extend import Context, Edit, Fix, Report, matches

BELIEF_CODES = frozenset({"precondition", "conflict", "goal"})


@hookimpl
def bdi_repair(plan: Plan, catalog: Catalog, context: Context, report: Report) -> Fix | None:
    codes = {problem.code for problem in report.problems}
    if not plan.graph.acyclic or "duplicate_id" in codes:
        return None
    if "policy_order" in codes and (fix := _by_policy(plan, context, report)):
        return fix
    return _by_beliefs(plan, catalog, context) if codes & BELIEF_CODES else None


def _edit(earlier: str, later: str) -> Edit:
    return Edit("add_edge", later, f"now runs after {earlier}")


def _by_policy(plan: Plan, context: Context, report: Report) -> Fix | None:
    """Add the edges that `Policy.before` requires.

    A step waits for every step of the tool that must come first, since any may be the one meant.
    """
    assert context.policy is not None
    faulty = {problem.step for problem in report.problems if problem.code == "policy_order"}
    steps, edits = [], []
    for index, step in enumerate(plan.steps):
        if step.id in faulty:
            rules = [a for a, b in context.policy.before if matches(step.tool, b)]
            ordered = plan.graph.ancestors[index] | plan.graph.descendants[index] | 1 << index
            firsts = [
                other.id
                for at, other in enumerate(plan.steps)
                if not ordered >> at & 1 and any(matches(other.tool, rule) for rule in rules)
            ]
            edits += [_edit(first, step.id) for first in firsts]
            step = replace(step, after=(*step.after, *firsts))
        steps.append(step)
    mended = plan.with_steps(steps)
    return Fix(mended, edits) if edits and mended.graph.acyclic else None


def _by_beliefs(plan: Plan, catalog: Catalog, context: Context) -> Fix | None:
    space = Space()
    moves = [space.move(action) for action in actions_of(plan, catalog)]
    start = space.state(context.beliefs)
    order = working_order(plan.graph.ancestors, moves, start, space.goal(context.goal))
    if order is None:
        return None
    ordered = plan.with_steps(plan.steps[index] for index in order)
    mended, added = secured(ordered, [moves[index] for index in order], start)
    return Fix(mended, [_edit(*edge) for edge in added]) if added else None

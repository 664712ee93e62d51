"""Repairs a plan by inserting, dropping and moving as few steps as the search can find.

It needs a goal, and tools that declare their effects.
"""

from dataclasses import replace
from itertools import pairwise
from typing import Any

from bdi_hooks.planning.actions import NOTHING, actions_of
from bdi_hooks.planning.editing import Editor, Script
from bdi_hooks.planning.orders import secured
from bdi_hooks.planning.space import Move, Space, ground
from bdi_hooks.repairs.ordering import BELIEF_CODES
from bdi_plugin import Catalog, Plan, hookimpl
from bdi_plugin.extend import (
    ITEM,
    SEEN,
    Context,
    Edit,
    Fix,
    Report,
    Step,
    Term,
    is_open,
    references,
    set_bits,
    term,
    without_implied_edges,
    write_step,
)


@hookimpl
def bdi_repair(plan: Plan, catalog: Catalog, context: Context, report: Report) -> Fix | None:
    if not context.goal or any(problem.code not in BELIEF_CODES for problem in report.problems):
        return None
    plan = plan.with_steps(plan.steps[index] for index in plan.graph.order)
    actions = actions_of(plan, catalog)
    space = Space()
    start = space.state(sorted(context.beliefs, key=repr))
    steps = [space.move(action) for action in actions]
    used = {name for step in plan.steps for name in step.inputs} | context.finished
    pinned = {i for i, step in enumerate(plan.steps) if step.id in used or actions[i] is NOTHING}
    tools = [t for t in catalog if context.policy is None or context.policy.permits(t.name)]
    facts = context.beliefs.union(*(a.adds for a in actions if any(map(is_open, a.adds))))
    moves = ground(tools, facts, _values(plan, catalog, context), space)

    # A call that uses a step's result becomes possible only once that step has run.
    results = {
        step.id: space.state([("result of", step.id)]) for step in plan.steps if step.id in used
    }
    steps = [
        m._replace(adds=m.adds | results.get(s.id, 0))
        for m, s in zip(steps, plan.steps, strict=True)
    ]
    for at, move in enumerate(moves):
        for ref in references(move.call[1]) if move.call and results else ():
            moves[at] = moves[at]._replace(needs=moves[at].needs | results[ref.step])

    script = Editor(steps, pinned, moves, space.goal(context.goal)).edit(start)
    return None if script is None else _apply(plan, script, steps, start)


def _values(plan: Plan, catalog: Catalog, context: Context) -> dict[Term, Any]:
    """Collect the values that an inserted step may use: those in the beliefs, goal or plan."""
    facts = [*sorted(context.beliefs, key=repr), *(one.fact for one in context.goal)]
    values: dict[Term, Any] = {item: item for fact in facts for item in fact[1:]}
    for step in plan.steps:
        for name, value in step.args.items():
            tool = catalog.get(step.tool)
            if (
                tool
                and name in tool.slots
                and all(ref.step not in (ITEM, SEEN) for ref in references(value))
            ):
                values[term(value)] = value
    return values


def _apply(plan: Plan, script: Script, written: list[Move], start: int) -> Fix:
    kept = sum(1 << entry for entry in script if isinstance(entry, int))
    dropped = [step for index, step in enumerate(plan.steps) if not kept >> index & 1]
    fresh = (f"s{n}" for n in range(len(plan.steps) + 1, 10**9) if f"s{n}" not in plan.by_id)
    steps, edits = [], []
    for entry in script:
        if isinstance(entry, int):
            # A step stays after all its kept ancestors, even if a step between them is dropped.
            earlier = set_bits(plan.graph.ancestors[entry] & kept)
            steps.append(replace(plan.steps[entry], after=tuple(plan.steps[i].id for i in earlier)))
        elif twin := next((step for step in dropped if (step.tool, step.args) == entry.call), None):
            dropped.remove(twin)
            steps.append(replace(twin, after=()))
            edits.append(Edit("move_step", twin.id, f"moved `{twin.tool}`"))
        elif entry.call:
            steps.append(Step(next(fresh), *entry.call))
            edits.append(Edit("insert_step", steps[-1].id, f"inserted {write_step(steps[-1])}"))
    edits += [Edit("drop_step", step.id, f"dropped {write_step(step)}") for step in dropped]
    if plan.graph.depth == len(plan.steps):
        steps[1:] = [replace(step, after=(before.id,)) for before, step in pairwise(steps)]
    moves = [written[entry] if isinstance(entry, int) else entry for entry in script]
    mended, added = secured(without_implied_edges(plan.with_steps(steps)), moves, start)
    touched = {edit.step for edit in edits}
    edits += [Edit("add_edge", b, f"now runs after {a}") for a, b in added if not touched & {a, b}]
    return Fix(without_implied_edges(mended), edits)

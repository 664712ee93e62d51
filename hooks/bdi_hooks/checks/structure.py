"""Checks a plan's structure: step ids, edges, cycles, the step limit and connectedness."""

from collections import Counter
from collections.abc import Iterator

from bdi_plugin import Plan, Problem, hookimpl
from bdi_plugin.extend import Context


@hookimpl
def bdi_check(plan: Plan, context: Context) -> Iterator[Problem]:
    ids = Counter(step.id for step in plan.steps)
    for name, count in ids.items():
        if count > 1:
            yield Problem(
                "duplicate_id", name, f"{count} steps are named `{name}`; give each its own id"
            )
    for step in plan.steps:
        for name in step.inputs:
            if name not in ids:
                message = (
                    f"there is no step `{name}`; refer to a step of the plan, or put text in quotes"
                )
                yield Problem("dangling_reference", step.id, message)
        for name in step.after:
            if name not in ids:
                yield Problem("dangling_edge", step.id, f"there is no step `{name}` to run after")
    for source, target in plan.stray_edges:
        message = f"an edge leads from `{source}` to `{target}`, which is no step"
        yield Problem("dangling_edge", source if source in ids else None, message)
    for cycle in plan.graph.cycles():
        names = [plan.steps[index].id for index in (*cycle, cycle[0])]
        yield Problem("cycle", names[0], f"these steps wait for each other: {' -> '.join(names)}")

    calls = sum(len(step.each) if isinstance(step.each, list) else 1 for step in plan.steps)
    if calls > context.limits.steps:
        message = f"the plan fans out to {calls:,} steps; the limit is {context.limits.steps:,}"
        yield Problem("limit", None, message)
    if not plan.fork_join and len(parts := plan.graph.parts()) > 1:
        firsts = ", ".join(plan.steps[part[0]].id for part in parts[:8])
        message = f"the plan has {len(parts)} unconnected parts, which start at {firsts}"
        yield Problem("disconnected", None, message, notice=not context.connected)

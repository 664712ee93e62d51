"""Cycles that an ordering edge closes, and plans that must be in one piece."""

from dataclasses import replace

from bdi_plugin import Plan, hookimpl
from bdi_plugin.verification.problems import Edit, Fix, Report


@hookimpl
def bdi_repair(plan: Plan, report: Report) -> Fix | None:
    codes = {problem.code for problem in report.problems}
    if "cycle" in codes and "duplicate_id" not in codes:
        return _open_cycles(plan)
    if "disconnected" in codes:
        edit = Edit("fork_join", None, "joined every source to START and every sink to END")
        return Fix(replace(plan, fork_join=True), [edit])
    return None


def _open_cycles(plan: Plan) -> Fix | None:
    """Drop one ordering edge of each cycle: the one most against the written order."""
    edits = []
    while cycles := plan.graph.cycles():
        steps = list(plan.steps)
        for cycle in cycles:
            pairs = zip(cycle, [*cycle[1:], cycle[0]], strict=True)
            loose = [(a, b) for a, b in pairs if steps[a].id in steps[b].after]
            if not loose:
                return None
            parent, child = max(loose, key=lambda edge: edge[0] - edge[1])
            name, step = steps[parent].id, steps[child]
            steps[child] = replace(step, after=tuple(n for n in step.after if n != name))
            edits.append(Edit("drop_edge", step.id, f"dropped _after={name}, which closed a cycle"))
        plan = plan.with_steps(steps)
    return Fix(plan, edits)

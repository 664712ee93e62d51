"""Repairs duplicate step ids, cycles that an ordering edge closes, and disconnected plans."""

from dataclasses import replace

from bdi_plugin import Plan, hookimpl
from bdi_plugin.extend import Context, Edit, Fix, Report, fresh_id, normalized, write_step


@hookimpl
def bdi_repair(plan: Plan, report: Report, context: Context) -> Fix | None:
    codes = {problem.code for problem in report.problems}
    if "duplicate_id" in codes:
        # The later steps may be meant to replace the earlier, so renaming is safe only in an
        # agent, where a repair that renames a write is just proposed to the planner.
        return _own_ids(plan) if context.in_agent else None
    if "cycle" in codes:
        return _open_cycles(plan)
    if "disconnected" in codes:
        edit = Edit("fork_join", None, "joined every source to START and every sink to END")
        return Fix(replace(plan, fork_join=True), [edit])
    return None


def _own_ids(plan: Plan) -> Fix | None:
    """Give each step its own id. As in Python, a reused id refers to its latest step.

    A plan that then makes the same call twice is taken to hold two drafts, and is not repaired.
    """
    taken = {*plan.by_id, *(name for step in plan.steps for name in step.depends_on)}
    names: dict[str, str] = {}
    steps, edits = [], []
    for step in plan.steps:
        taken.add(own := fresh_id(step.id, taken) if step.id in names else step.id)
        steps.append(replace(step.renamed(names), id=own))
        if own != step.id:
            edits.append(Edit("id", own, f"renamed a later `{step.id}` to `{own}`"))
        names[step.id] = own
    calls = {
        write_step(replace(step, id="_", args=normalized(step.args), after=())) for step in steps
    }
    return Fix(plan.with_steps(steps), edits) if len(calls) == len(steps) else None


def _open_cycles(plan: Plan) -> Fix | None:
    """Drop one ordering edge of each cycle: the one that points furthest back up the plan."""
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

"""Converts arguments of the wrong type, where the conversion loses nothing."""

from dataclasses import replace

from bdi_plugin import Catalog, Plan, hookimpl
from bdi_plugin.extend import Edit, Fix, Report, coerced, write_value


@hookimpl
def bdi_repair(plan: Plan, catalog: Catalog, report: Report) -> Fix | None:
    faulty = {problem.step for problem in report.problems if problem.code == "invalid_argument"}
    steps, edits = [], []
    for step in plan.steps:
        if step.id in faulty and (tool := catalog.get(step.tool)):
            args = coerced(step.args, tool.takes)
            for name, value in args.items():
                old, new = write_value(step.args[name]), write_value(value)
                if old != new:
                    edits.append(Edit("type", step.id, f"read {name}={old[:60]} as {new[:60]}"))
            step = replace(step, args=args)
        steps.append(step)
    return Fix(plan.with_steps(steps), edits) if edits else None

"""Checks that each step names a real tool, and that its arguments fit the tool's schema."""

from collections.abc import Iterator

from bdi_plugin import Catalog, Plan, Problem, hookimpl
from bdi_plugin.extend import argument_faults, suggest

_SUGGESTIONS = 20


@hookimpl
def bdi_check(plan: Plan, catalog: Catalog) -> Iterator[Problem]:
    hints: dict[str, str] = {}
    for step in plan.steps:
        if tool := catalog.get(step.tool):
            for code, message in argument_faults(tool, step.args):
                yield Problem(code, step.id, message)
            continue
        if step.tool not in hints and len(hints) < _SUGGESTIONS:
            hints[step.tool] = suggest(step.tool, catalog.names)
        yield Problem("unknown_tool", step.id, f"no tool `{step.tool}`{hints.get(step.tool, '')}")

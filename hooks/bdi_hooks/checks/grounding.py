"""Checks the values in a plan against its request.

The check needs no labels, so training uses it too.
"""

from collections.abc import Iterator

from bdi_plugin import Catalog, Plan, Problem, hookimpl
from bdi_plugin.extend import (
    CONTROL,
    REPLAN,
    Context,
    Step,
    as_text,
    identifiers,
    leaves,
    literals,
    mentions,
    shape_at,
)


@hookimpl
def bdi_check(plan: Plan, catalog: Catalog, context: Context) -> Iterator[Problem]:
    if (request := context.request) is None:
        return
    known = "\n".join(
        [request, *(str(term) for fact in context.beliefs for term in fact[1:])]
        + [str(term) for one in context.goal for term in one.fact[1:]]
        + [as_text(call.result) for call in context.calls]
    )
    mentioned = {token.casefold() for token in identifiers(known)}
    written = []
    for step in plan.steps:
        for text, offered in _written(step, catalog):
            written.append(text)
            for value in () if offered else {text, *identifiers(text)} & context.made_up:
                if not mentions(known, value):
                    message = f"`{value}` was made up for an example; use this request's own value"
                    yield Problem("copied_value", step.id, message)
            for token in () if offered else identifiers(text):
                if token.casefold() not in mentioned and not mentions(known, token):
                    message = f"nobody mentioned `{token}`"
                    yield Problem("ungrounded_value", step.id, message, notice=True)
    everything = "\n".join(written).casefold()
    for token in dict.fromkeys(identifiers(request)):
        if not mentions(everything, token):
            message = f"the request mentions `{token}`, which the plan does not use"
            yield Problem("ignored_value", None, message, notice=True)
    yield from _unused(plan, catalog)


def _written(step: Step, catalog: Catalog) -> Iterator[tuple[str, bool]]:
    """Yield each literal in a step, and whether the tool's schema itself offers that value."""
    tool = catalog.get(step.tool)
    for path, leaf in leaves(step.args):
        shape = shape_at(tool.takes, path) if tool else None
        offered = shape is not None and shape.offers(leaf)
        yield from ((text, offered) for text in literals(leaf))
    yield from ((text, False) for text in literals([step.each, step.when]))


def _unused(plan: Plan, catalog: Catalog) -> Iterator[Problem]:
    """Report reads whose results no step uses.

    A plan that only reads, or that replans, is exempt: its results go to the answer or the planner.
    """
    tools = {step.tool for step in plan.steps}
    if REPLAN in tools or not any(map(catalog.writes, tools)):
        return
    used = {name for step in plan.steps for name in step.inputs}
    for step in plan.steps:
        if step.id not in used and step.tool not in CONTROL and not catalog.writes(step.tool):
            message = f"nothing uses the result of `{step.tool}`"
            yield Problem("unused_result", step.id, message, notice=True)

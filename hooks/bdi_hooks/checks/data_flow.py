"""Checks references between steps, and the placing of control steps such as `bdi.ask`.

Where a tool declares its result, a referenced field must exist and its type must fit.
"""

import re
from collections.abc import Iterator
from typing import Any

from bdi_plugin import Catalog, Plan, Problem, hookimpl
from bdi_plugin.extend import (
    ASK,
    CONTROL,
    LLM,
    REPLAN,
    Context,
    OperandError,
    Operation,
    Ref,
    Results,
    Shape,
    Step,
    Text,
    UnknownFieldError,
    computes,
    leaves,
    literals,
    shape_at,
    suggest,
    write_value,
)

_TYPED = (Ref, Operation)
_QUOTED = re.compile(r"(\w+)\.[\w.\[\]]+")
# How other planners refer to a step inside text: $s1, #E1, <node-0>, {{s1}} or <result of step 1>.
# An id that ends in a digit needs no mark around it, as in "Order s1.id is ready".
_BY_ID = re.compile(
    r"[$#@]\{?([^\W\d]\w*+)|<([\w\-]++)[.>]|\{ ?(\w++)[.\[} ]"
    r"|(?<![\w\-/])([^\W\d]++[0-9]++)(?![\w\-@/])"
)
_BY_NUMBER = re.compile(
    r"(?:\$\{?|#E|\$\$PREV\[|\{\{ ?"
    r"|[<{$] ?(?:(?:node|steps?|GENERATED|result|output|of)[\-_ .\[]?){1,3})"
    r"([0-9]{1,4})(?![0-9]|[.,][0-9])"
)


@hookimpl
def bdi_check(plan: Plan, catalog: Catalog, context: Context) -> Iterator[Problem]:
    results = Results(plan, catalog)
    yield from _past_a_stop(plan, catalog)
    for step in plan.steps:
        yield from _control(step, plan, catalog)
        shapes: dict[Ref, Shape] = {}
        for ref in step.references():
            try:
                shapes[ref] = results.shape(ref, step)
            except UnknownFieldError as error:
                yield Problem("unknown_field", step.id, _no_field(error))
        try:
            yield from _mismatches(step, shapes, results, context)
        except OperandError as error:
            yield Problem(error.code, step.id, str(error))


def _mismatches(
    step: Step, shapes: dict[Ref, Shape], results: Results, context: Context
) -> Iterator[Problem]:
    """Report the values that do not fit their places. `shapes` has those of the references."""
    if step.when is not None and computes(step.when):
        results.computed(step.when, step)
    if step.each is not None:
        each = step.each
        over = shapes.get(each) if isinstance(each, Ref) else results.computed(each, step)
        if over and not over.allows("array"):
            message = f"cannot repeat over {write_value(each)}: it is {over.describe()}"
            yield Problem("type_mismatch", step.id, message)
    tool = results.catalog.get(step.tool)
    for path, leaf in leaves(step.args):
        if isinstance(leaf, _TYPED):
            given = shapes.get(leaf) if isinstance(leaf, Ref) else results.computed(leaf, step)
            if (
                given
                and tool
                and (wanted := shape_at(tool.takes, path))
                and not _fits(given, wanted)
            ):
                message = (
                    f"`{path[0]}` of `{tool.name}` takes {wanted.describe()}, "
                    f"but {write_value(leaf)} is {given.describe()}"
                )
                yield Problem("type_mismatch", step.id, message)
            continue
        if isinstance(leaf, Text) and any(isinstance(part, Operation) for part in leaf.parts):
            results.computed(leaf, step)
        if quoted := _quoted_reference(leaf, step, results.plan):
            message = (
                f"{write_value(quoted)} is passed as plain text; refer to a result as s1.field "
                'with no quotes, or as f"... {s1.field}"'
            )
            meant = not context.in_agent or quoted in (context.request or "")
            yield Problem("quoted_reference", step.id, message, notice=meant)


def _control(step: Step, plan: Plan, catalog: Catalog) -> Iterator[Problem]:
    if step.each is not None and step.tool in CONTROL and step.tool != LLM:
        yield Problem("misplaced_step", step.id, f"`{step.tool}` cannot be repeated in a loop")
    for name in step.inputs:
        if (source := plan.by_id.get(name)) and source.tool in (ASK, REPLAN):
            message = f"`{source.tool}` ends this plan and has no result; leave out what follows it"
            yield Problem("misplaced_step", step.id, message)
    for source in filter(None, map(plan.by_id.get, step.depends_on)):
        if source.when is None and (tool := catalog.get(source.tool)) and tool.steers == "handoff":
            message = f"`{source.tool}` hands over to another agent, so no step can follow it"
            yield Problem("misplaced_step", step.id, message)


def _past_a_stop(plan: Plan, catalog: Catalog) -> Iterator[Problem]:
    """Report writes that are written below an ask or a replan, but have no edge from it.

    Such a write looks as if it waits for the stop, but it would run at once.
    """
    graph = plan.graph
    for at, stop in enumerate(plan.steps):
        if stop.tool in (ASK, REPLAN) and graph.acyclic:
            ordered = graph.ancestors[at] | graph.descendants[at]
            for index, step in enumerate(plan.steps[at:], at):
                if not ordered >> index & 1 and step.when is None and catalog.writes(step.tool):
                    message = f"this would not wait for `{stop.tool}`; use _after"
                    yield Problem("misplaced_step", step.id, message)


def _no_field(error: UnknownFieldError) -> str:
    holder, key = write_value(error.holder), error.key
    if error.shape.fields and isinstance(key, str):
        return f"{holder} has no field `{key}`{suggest(key, error.shape.fields)}"
    return f"{holder} has no `{key}`: it is {error.shape.describe()}"


def _fits(given: Shape, wanted: Shape, depth: int = 4) -> bool:
    """Whether some value could fit both shapes. An uncertain fit is checked again at run time."""
    if given.kinds is None or wanted.kinds is None:
        return True
    kinds = [kind for kind in given.kinds - {"null"} or given.kinds if wanted.allows(kind)]
    if kinds == ["array"] and depth and (items := given.at(-1)) and (slots := wanted.at(-1)):
        return _fits(items, slots, depth - 1)
    return bool(kinds)


def _quoted_reference(value: Any, step: Step, plan: Plan) -> str | None:
    """Return the part of a text that seems to refer to another step, or None."""
    for text in literals(value) if isinstance(value, str | Text) else ():
        if len(text) < 400 and (found := _QUOTED.fullmatch(text)) and found[1] in plan.by_id:
            return text
        for found in _BY_ID.finditer(text):
            if (name := found[found.lastindex or 0]) in plan.by_id and name != step.id:
                return found[0]
        for found in _BY_NUMBER.finditer(text):
            # Planners count from 0 or from 1, and refer only to the steps above.
            if max(int(found[1]), 1) <= plan.graph.position[step.id]:
                return found[0]
    return None

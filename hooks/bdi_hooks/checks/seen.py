"""Checks that a `seen.TOOL` reference names a tool that succeeded in an earlier turn."""

from collections.abc import Iterator

from bdi_plugin import Catalog, Plan, Problem, hookimpl
from bdi_plugin.extend import (
    BRANCHING,
    SEEN,
    Context,
    Operation,
    Ref,
    Step,
    UnresolvedError,
    kind_of,
    leaves,
    references,
    resolve,
    shape_at,
    suggest,
    walk,
    write_value,
)


@hookimpl
def bdi_check(plan: Plan, catalog: Catalog, context: Context) -> Iterator[Problem]:
    for step in plan.steps if plan.uses_seen else ():
        for ref in dict.fromkeys(ref for ref in step.references() if ref.step == SEEN):
            if problem := _unseen(ref, step, context) or _unfit(ref, step, context):
                yield problem


def _unseen(ref: Ref, step: Step, context: Context) -> Problem | None:
    if not ref.path:
        return Problem("unseen_result", step.id, "name a tool after `seen`, as in seen.TOOL.field")
    tool = str(ref.path[0])
    if context.read_thread is None and tool in context.catalog:
        # Outside an agent, and with no conversation given, only declared types can be checked.
        message = f"this needs a result of `{tool}` from an earlier turn"
        return Problem("unseen_result", step.id, message, notice=True)
    if tool in context.thread.seen:
        return None
    hint = "; call it first" if tool in context.catalog else suggest(tool, context.thread.seen)
    return Problem("unseen_result", step.id, f"no earlier turn has a result of `{tool}`{hint}")


def _unfit(ref: Ref, step: Step, context: Context) -> Problem | None:
    """Check a reference against the real earlier result, even if its tool declares no fields."""
    scope = {SEEN: context.thread.seen}
    if step.when is not None and ref not in references(step.each):
        return None  # The condition may be what guards against a missing field.
    for part in walk([step.args, step.each]):
        if isinstance(part, Operation) and part.op in BRANCHING and ref in references(part):
            return None
    try:
        kind = kind_of(resolve(ref, scope))
    except UnresolvedError as error:
        return Problem("unknown_field", step.id, str(error))
    tool = context.catalog.get(step.tool)
    for path, leaf in leaves(step.args):
        wanted = tool and leaf == ref and shape_at(tool.takes, path)
        # A number and its text are converted into each other when the step runs.
        if wanted and kind in ("object", "array", "null") and not wanted.allows(kind):
            message = f"`{path[0]}` takes {wanted.describe()}, but {write_value(ref)} is {kind}"
            return Problem("type_mismatch", step.id, message)
    return None

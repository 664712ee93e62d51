"""Refuses to repeat, within a run, a call that a person rejected or a write that timed out."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from bdi_plugin import Plan, Problem, hookimpl
from bdi_plugin.extend import Context

if TYPE_CHECKING:
    from bdi_plugin.extend import Call


@hookimpl
def bdi_check(plan: Plan, context: Context) -> Iterator[Problem]:
    if context.calls:
        for step in plan.steps:
            if refusal := _refusal(step.tool, step.args, context):
                yield Problem("repeated_call", step.id, refusal)


@hookimpl
def bdi_before_step(call: Call, context: Context) -> str | None:
    return None if call.step is None else _refusal(call.tool, call.args, context)


def _refusal(tool: str, args: dict[str, Any], context: Context) -> str | None:
    for call in context.calls:
        barred = call.status == "rejected" or (
            call.status == "timeout" and context.catalog.writes(tool)
        )
        if barred and call.tool == tool and context.catalog.same_args(tool, call.args, args):
            if call.status == "rejected":
                return f"this call of `{tool}` was rejected; do not plan it again"
            return f"this call of `{tool}` timed out and may have taken effect; do not repeat it"
    return None

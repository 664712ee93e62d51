"""Applies a function to every string and number in a value or a plan."""

from collections.abc import Callable
from typing import Any

from bdi_plugin.plans.plan import Plan
from bdi_plugin.plans.steps import Step
from bdi_plugin.plans.values import Condition, Text, interpolate

Rewriter = Callable[[Any], Any]


def rewrite_value(value: Any, change: Rewriter) -> Any:
    if isinstance(value, str | int | float) and not isinstance(value, bool):
        return change(value)
    if isinstance(value, dict):
        # A key that is a plain name belongs to the schema; any other may be data.
        return {
            key if key.isidentifier() and len(key) < 20 else change(key): rewrite_value(
                item, change
            )
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [rewrite_value(item, change) for item in value]
    if isinstance(value, Text):
        return interpolate(rewrite_value(value.parts, change))
    if isinstance(value, Condition):
        return Condition(value.op, tuple(rewrite_value(value.operands, change)))
    if isinstance(value, Plan):
        return value.with_steps(
            Step(
                s.id,
                s.tool,
                rewrite_value(s.args, change),
                s.after,
                *rewrite_value([s.when, s.each], change),
            )
            for s in value.steps
        )
    return value

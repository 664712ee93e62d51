"""Applies a function to every string and number in a value or a plan."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from bdi_plugin.plans.plan import Plan
from bdi_plugin.plans.steps import Step
from bdi_plugin.plans.values import Operation, Ref, Text, Variable, mapped

Rewriter = Callable[[Any], Any]


def is_plain_name(key: str) -> bool:
    """Return whether a key is a short identifier, which is taken to belong to a schema."""
    return key.isidentifier() and len(key) < 20


def rewrite_value(
    value: Any, change: Rewriter, is_field: Callable[[str], bool] = is_plain_name
) -> Any:
    """Apply `change` to a value's strings and numbers, and to each key that is not a field's name.

    Args:
        value: JSON data, a plan, or a part of a plan.
        change: The function that gives the replacement of a string or a number.
        is_field: Tells the names of fields from keys that may be data, in objects and references.
    """

    def inner(item: Any) -> Any:
        return rewrite_value(item, change, is_field)

    if isinstance(value, str | int | float) and not isinstance(value, bool):
        return change(value)
    if isinstance(value, dict):
        rewritten: dict[str, Any] = {}
        for key, item in value.items():
            name = key if is_field(key) else change(key)
            # Several keys can get the same replacement, and each must keep its value.
            rewritten[f"{name} {len(rewritten)}" if name in rewritten else name] = inner(item)
        return rewritten
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    if isinstance(value, Ref | Variable | Operation):
        path = (key if isinstance(key, int) or is_field(key) else change(key) for key in value.path)
        return mapped(replace(value, path=tuple(path)), inner)
    if isinstance(value, Text):
        return mapped(value, inner)
    if isinstance(value, Plan):
        return value.with_steps(
            Step(
                s.id,
                s.tool,
                rewrite_arguments(s.args, change, is_field),
                s.after,
                *inner([s.when, s.each]),
            )
            for s in value.steps
        )
    return value


def rewrite_arguments(
    args: dict[str, Any], change: Rewriter, is_field: Callable[[str], bool]
) -> dict[str, Any]:
    """Rewrite a call's arguments as `rewrite_value` does, but keep the parameters' names."""
    return {
        name if is_plain_name(name) else change(name): rewrite_value(item, change, is_field)
        for name, item in args.items()
    }

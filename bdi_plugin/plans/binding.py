"""Replaces names in a parsed value by variables or by other values, and folds constants."""

from collections.abc import Sequence
from typing import Any

from bdi_plugin.errors import PlanSyntaxError
from bdi_plugin.limits import Limits
from bdi_plugin.plans.evaluator import Evaluator
from bdi_plugin.plans.values import (
    Operation,
    Ref,
    Text,
    UnresolvedError,
    Variable,
    as_text,
    children,
    mapped,
    references,
    walk,
)

LITERAL_BITS = 1300
"""A whole number in a plan has fewer bits than this, whatever the limits are."""

# Each part of a value counts as this many bytes of a plan, which is about its size as JSON.
_PART_BYTES = 16


def as_lambda(names: Sequence[str], body: Any) -> Operation:
    """Return a lambda whose variables are the references to `names` in `body`."""
    indices = {name: len(names) - 1 - at for at, name in enumerate(names)}

    def bind(value: Any, inner: int) -> Any:
        if isinstance(value, Ref) and value.step in indices:
            return Variable(indices[value.step] + inner, value.path)
        inner += value.binds if isinstance(value, Operation) else 0
        return mapped(value, lambda item: bind(item, inner))

    return Operation("lambda", (bind(body, 0),), binds=len(names))


def check_nesting(value: Any, limits: Limits) -> None:
    """Raise `PlanSyntaxError` if a value is nested too deeply. Each operation is a level."""
    level = [value]
    for _ in range(limits.nesting + 1):
        if any(len(getattr(item, "path", ())) > limits.nesting for item in level):
            break
        if not (level := [child for item in level for child in children(item)]):
            return
    raise PlanSyntaxError(f"a value is nested past the limit of {limits.nesting} levels")


class Expansion:
    """Bounds how much one plan grows as its named values and its constants are written out."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._evaluator = Evaluator(limits)
        self._bytes = 0

    def count(self, value: Any) -> None:
        """Add a value's size to the plan's. Raises `PlanSyntaxError` past the limit."""
        self._bytes += _PART_BYTES + (len(value) if isinstance(value, str) else 0)
        self._bytes += sum(map(len, value)) if isinstance(value, dict) else 0
        self._bytes += sum(len(as_text(key)) for key in getattr(value, "path", ()))
        if self._bytes > (limit := self._limits.plan_bytes):
            raise PlanSyntaxError(
                f"with its values written out, the plan is past the limit of {limit:,} bytes"
            )
        for child in children(value):
            self.count(child)

    def folded(self, value: Any) -> Any:
        """Work out each computation that refers to no result, so that checks see its value."""
        if not isinstance(value, Operation | Text):
            return mapped(value, self.folded)
        if references(value):
            return value
        try:
            constant = self._evaluator.resolve(value, {})
        except UnresolvedError as error:
            raise PlanSyntaxError(str(error)) from None
        self.count(constant)
        if any(isinstance(n, int) and n.bit_length() >= LITERAL_BITS for n in walk(constant)):
            raise PlanSyntaxError("a constant is too large to be written in a plan")
        return constant

"""Evaluates a plan's values against the results of its steps."""

import sys
from collections.abc import Mapping
from typing import Any

from bdi_plugin.limits import Limits
from bdi_plugin.plans.budget import Budget
from bdi_plugin.plans.functions import apply, items_of, truth
from bdi_plugin.plans.nodes import (
    ITEM,
    SEEN,
    SEEN_NAME,
    Inexact,
    Operation,
    Path,
    Ref,
    Text,
    UnresolvedError,
    Variable,
    as_text,
)
from bdi_plugin.plans.operators import COMPREHENSIONS, CONDITIONS, KEYED, SIGNS

_PYTHON_ERRORS = (ArithmeticError, LookupError, RecursionError, TypeError, ValueError)


class Evaluator:
    """Evaluates the values of one step. All of them, for all of a loop's items, share one budget.

    From one call to the next, only the loop's item may change in the results.
    """

    def __init__(self, limits: Limits) -> None:
        self._budget = Budget(limits)
        self._results: Mapping[str, Any] = {}
        self._variables: list[Any] = []
        # An operation that reads no outer variable is worked out once, however often it is reached.
        self._known: dict[int, tuple[Any, Operation]] = {}
        self._outermost = sys.maxsize

    def resolve(self, value: Any, results: Mapping[str, Any]) -> Any:
        """Return a value with its references and operations evaluated. Raises `UnresolvedError`."""
        if isinstance(value, Ref):
            return _follow_reference(value, results)
        if isinstance(value, dict):
            return {key: self.resolve(item, results) for key, item in value.items()}
        if isinstance(value, list):
            return [self.resolve(item, results) for item in value]
        if isinstance(value, Text):
            return "".join(as_text(self.resolve(part, results)) for part in value.parts)
        if not isinstance(value, Operation):
            return value
        self._results = results
        computed = self._value(value)
        try:
            self._budget.allow_size(self._budget.size(computed))
        except RecursionError:
            raise UnresolvedError("a computed value is nested too deeply") from None
        self._budget.read(computed)
        return computed

    def holds(self, condition: Any, results: Mapping[str, Any]) -> bool:
        """Return whether a step's condition is true. Raises `UnresolvedError`."""
        self._results = results
        return truth(self._value(condition))

    def _value(self, value: Any) -> Any:
        self._budget.spend(1)
        if isinstance(value, Variable):
            at = len(self._variables) - 1 - value.index
            self._outermost = min(self._outermost, at)
            return _follow(self._variables[at], value.path, "an item")
        if isinstance(value, Operation):
            return self._remembered(value)
        if isinstance(value, Ref):
            if value.step == ITEM:
                self._outermost = -1
            return _follow_reference(value, self._results)
        if isinstance(value, dict):
            return {key: self._value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._value(item) for item in value]
        if isinstance(value, Text):
            parts = [self._value(part) for part in value.parts]
            self._budget.allow_size(self._budget.size(parts))
            return "".join(apply("format", [part, ""], self._budget) for part in parts)
        return value

    def _remembered(self, operation: Operation) -> Any:
        if known := self._known.get(id(operation)):
            return known[0]
        outer, self._outermost = self._outermost, sys.maxsize
        try:
            result = self._operate(operation.op, operation.operands)
        except _PYTHON_ERRORS as error:
            raise UnresolvedError(f"{_failure(operation.op)}: {error}") from None
        result = _follow(result, operation.path, f"the result of `{operation.op}`")
        if self._outermost >= len(self._variables):
            self._known[id(operation)] = (result, operation)
        self._outermost = min(outer, self._outermost)
        return result

    def _operate(self, op: str, operands: tuple[Any, ...]) -> Any:
        if op in ("and", "or"):
            # These short-circuit as in Python, so that `s1.items and s1.items[0].open` is safe.
            for operand in operands[:-1]:
                if truth(result := self._value(operand)) == (op == "or"):
                    return result
            return self._value(operands[-1])
        if op == "if":
            return self._value(operands[0 if truth(self._value(operands[1])) else 2])
        if op in COMPREHENSIONS:
            source, element, *filters = operands
            made = [
                self._call(element, item)
                for item in items_of(self._value(source), self._budget)
                if not filters or truth(self._call(filters[0], item))
            ]
            return made if op == "for" else [x for xs in made for x in items_of(xs, self._budget)]
        if op in KEYED:
            return self._by_key(op, *operands)
        return apply(op, [self._value(operand) for operand in operands], self._budget)

    def _by_key(self, op: str, source: Any, key: Operation | None, *option: Any) -> Any:
        items = items_of(self._value(source), self._budget)
        given = [self._value(one) for one in option]
        keys = [self._call(key, item) for item in items] if key else items
        self._budget.read(keys, times=len(keys).bit_length())
        positions = range(len(items))
        if op == "sorted":
            return [items[at] for at in sorted(positions, key=keys.__getitem__, reverse=given[0])]
        if items:
            return items[(min if op == "min" else max)(positions, key=keys.__getitem__)]
        if not given:
            raise ValueError("the list is empty, and there is no `default=`")
        return given[0]

    def _call(self, function: Operation, item: Any) -> Any:
        bound = [item] if function.binds == 1 else items_of(item, self._budget)
        if len(bound) != function.binds:
            raise ValueError(f"an item has {len(bound)} parts, not {function.binds}")
        self._variables += bound
        try:
            return self._value(function.operands[0])
        finally:
            del self._variables[-len(bound) :]


def _failure(op: str) -> str:
    if op in CONDITIONS and op != "len":
        return "the condition cannot be decided"
    return f"`{'for' if op in COMPREHENSIONS else SIGNS.get(op, op)}` cannot be computed"


def _follow_reference(ref: Ref, results: Mapping[str, Any]) -> Any:
    if ref.step == SEEN and ref.path:
        tool, seen = f"{SEEN_NAME}.{ref.path[0]}", results.get(SEEN, {})
        found = {tool: seen[ref.path[0]]} if ref.path[0] in seen else {}
        return _follow_reference(Ref(tool, ref.path[1:]), found)
    name = "the item" if ref.step == ITEM else f"the result of {ref.step}"
    if ref.step not in results:
        raise UnresolvedError(f"{name} does not exist")
    return _follow(results[ref.step], ref.path, name)


def _follow(value: Any, path: Path, name: str) -> Any:
    for key in path:
        if isinstance(value, dict):
            if str(key) not in value:
                has = ", ".join(list(value)[:20]) or "no fields"
                raise UnresolvedError(f"{name} has no field `{key}`; it has {has}")
            value = value[str(key)]
        elif isinstance(value, list) and isinstance(key, int):
            if not -len(value) <= key < len(value):
                raise UnresolvedError(f"{name} has no item [{key}]; it has {len(value)} there")
            value = value[key]
        else:
            raise UnresolvedError(f"{name} has no `{key}`: it holds {as_text(value)[:80]!r} there")
    return value.refuse() if isinstance(value, Inexact) else value

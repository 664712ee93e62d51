"""Applies an operation to values that are already known, as Python would, within a budget."""

import math
import re
from typing import Any

from bdi_plugin.plans.budget import Budget
from bdi_plugin.plans.nodes import Inexact, UnresolvedError, as_text
from bdi_plugin.plans.operators import ARITHMETIC, COMPARISONS

_SPELT_FALSE = re.compile(r"\s*(?:false|none|null|no|\[\]|\{\}|[-+]?0+(?:\.0*)?)\s*", re.IGNORECASE)
_SPELT_SCALAR = re.compile(r"true|false|none|null|[-+]?[0-9]+(?:\.[0-9]*)?", re.IGNORECASE)
_LONGEST_SPELT = 200
_LONG_FORMAT = re.compile(r"\d{4}")


def truth(value: Any) -> bool:
    """Return whether a condition's value is true. Text such as "False" is neither, and raises."""
    if isinstance(value, Inexact):
        value.refuse()
    if isinstance(value, str) and len(value) < _LONGEST_SPELT and _SPELT_FALSE.fullmatch(value):
        raise UnresolvedError(f"the condition cannot be decided: {value!r} is text")
    return bool(value)


def items_of(value: Any, budget: Budget) -> list[Any]:
    """Return a list's items or a dict's keys. Text is refused, as it may be an unparsed result."""
    if not isinstance(value, list | dict):
        raise TypeError(f"{as_text(value)[:80]!r} is no list")
    budget.spend(len(value))
    return list(value)


def apply(op: str, given: list[Any], budget: Budget) -> Any:
    """Apply an operation that takes no lambda. Wrong operands raise Python's own errors."""
    if op in COMPARISONS:
        return _compare(op, given, budget)
    if op in ARITHMETIC:
        return _calculate(op, given, budget)
    first, *rest = given
    match op:
        case "not":
            return not truth(first)
        case "len":
            return len(first)
        case "list":
            return items_of(first, budget)
        case "any" | "all":
            return (any if op == "any" else all)(map(truth, items_of(first, budget)))
        case "sum":
            numbers = items_of(first, budget)
            budget.read(numbers)
            if not all(isinstance(number, int | float) for number in (*numbers, *rest)):
                raise TypeError("it adds only numbers")
            return _number(sum(numbers, *rest), budget)
        case "format":
            return _format(first, rest[0], budget)
        case "[:]":
            if not isinstance(first, list | str):
                raise TypeError("only a list or text can be sliced")
            budget.spend(len(part := first[slice(*rest)]))
            return part
        case "[]":
            if isinstance(first, dict) and rest[0] not in first:
                raise LookupError(f"there is no field {rest[0]!r:.80}")
            if isinstance(first, str):
                raise TypeError(f"{first[:80]!r} is no list")
            return first[rest[0]]
    if not isinstance(first, dict):
        raise TypeError(f"{as_text(first)[:80]!r} is no dict")
    if op == "get":
        return first.get(*rest)
    budget.spend(len(first))
    return [[*pair] for pair in first.items()] if op == "items" else [*getattr(first, op)()]


def _compare(op: str, given: list[Any], budget: Budget) -> Any:
    left, right = given
    budget.read(left)
    if not (op in ("in", "not in") and isinstance(right, dict)):
        budget.read(right)
    if op in ("==", "!=") and any(isinstance(one, int | float | None) for one in given):
        for text in (one for one in given if isinstance(one, str) and _SPELT_SCALAR.fullmatch(one)):
            raise UnresolvedError(f"the condition cannot be decided: {text!r} is text")
    return COMPARISONS[op](left, right)


def _calculate(op: str, given: list[Any], budget: Budget) -> Any:
    """Do arithmetic. Whatever would take long to work out is refused before it starts."""
    first, last = given[0], given[-1]
    for operand in given:
        if isinstance(operand, int):
            _number(operand, budget)
    if op == "%" and isinstance(first, str):
        raise TypeError("it does not format text; use an f-string")
    if op == "**" and isinstance(first, int) and isinstance(last, int) and abs(first) > 1:
        budget.allow_digits(math.log10(abs(first)) * min(last, 4 * budget.limits.digits + 1))
    if op == "round" and isinstance(last, int) and len(given) > 1:
        budget.allow_digits(abs(last))
    size = 0
    if op == "+" and isinstance(first, str | list):
        size = budget.size(first) + budget.size(last)
    elif op == "*":
        for repeated, times in (given, given[::-1]):
            if isinstance(repeated, str | list) and isinstance(times, int) and repeated:
                size = budget.size(repeated) * max(times, 0)
    budget.allow_size(size)
    budget.spend(size // 4)
    return _number(ARITHMETIC[op](*given), budget)


def _number(value: Any, budget: Budget) -> Any:
    if isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value)):
        raise ArithmeticError(f"{value} is not a JSON number")
    if isinstance(value, int) and value:
        budget.allow_digits(int(math.log10(abs(value))) + 1)
    return value


def _format(value: Any, spec: Any, budget: Budget) -> str:
    budget.read(value)
    budget.allow_size(budget.size(value))
    if _LONG_FORMAT.search(spec) or spec.endswith("c"):
        raise ValueError(f"the format {spec[:40]!r} is not supported")
    text = format(value, spec) if spec else as_text(value)
    budget.spend(len(text) // 4)
    return text

"""The values of a step's arguments: JSON, with references and interpolated text at any depth."""

import json
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

Path = tuple[str | int, ...]

ITEM = "$item"
"""Stands for the loop variable of a for-each step. No step can have this id."""

SEEN, SEEN_NAME = "$seen", "seen"
"""Stands for earlier turns' results, by tool. Plans write it `seen`, unless a step has that id."""


class UnresolvedError(Exception):
    """A reference or condition cannot be evaluated against the actual tool results."""


class Inexact:
    """Stands for a part of a result that was altered on its way. No step may use it."""

    def refuse(self) -> NoReturn:
        raise UnresolvedError(
            "it needs a value that cannot be passed on exactly: one that is not JSON, "
            "or that other middleware has shortened or moved"
        )

    def __str__(self) -> str:
        self.refuse()


@dataclass(frozen=True, slots=True)
class Ref:
    """A reference to the result of a step, or to a part of it.

    Args:
        step: The step's id, or `ITEM` for a loop's variable, or `SEEN` for earlier turns.
        path: The keys and indices that lead into the result. Empty means the whole result.
    """

    step: str
    path: Path = ()


@dataclass(frozen=True, slots=True)
class Text:
    """A string with references in it, written as an f-string in a plan.

    Args:
        parts: The literal strings and references to join, in order.
    """

    parts: tuple[str | Ref, ...]


@dataclass(frozen=True, slots=True)
class Condition:
    """One of `OPERATORS`, applied to values or further conditions."""

    op: str
    operands: tuple[Any, ...]


COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
    "in": lambda item, whole: item in whole,
    "not in": lambda item, whole: item not in whole,
}
UNARY: dict[str, Callable[[Any], Any]] = {"not": lambda value: not truth(value), "len": len}
OPERATORS = (*COMPARISONS, *UNARY, "and", "or")

_SPELT_FALSE = re.compile(r"\s*(?:false|none|null|no|\[\]|\{\}|[-+]?0+(?:\.0*)?)\s*", re.IGNORECASE)
_SPELT_SCALAR = re.compile(r"true|false|none|null|[-+]?[0-9]+(?:\.[0-9]*)?", re.IGNORECASE)

NOT_A_CONDITION = (str, Text, dict, list)
"""Types that are refused as a step's condition, since their truth would not depend on results."""


def interpolate(parts: Iterable[Any]) -> str | Text:
    """Join parts into a `Text`, merging adjacent strings, or a `str` if there is no reference."""
    joined: list[str | Ref] = []
    for part in parts:
        for piece in part.parts if isinstance(part, Text) else (part,):
            if isinstance(piece, Ref):
                joined.append(piece)
            elif joined and isinstance(joined[-1], str):
                joined[-1] += as_text(piece)
            elif piece != "":
                joined.append(as_text(piece))
    if any(isinstance(piece, Ref) for piece in joined):
        return Text(tuple(joined))
    return str(joined[0]) if joined else ""


def as_text(value: Any) -> str:
    """Return a string unchanged, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield the path and value of everything in a nested value that is not a list or a dict."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from leaves(item, (*path, index))
    else:
        yield path, value


def references(value: Any) -> list[Ref]:
    """Return every reference in a value, in the order written."""
    if isinstance(value, Ref):
        return [value]
    if isinstance(value, dict):
        value = value.values()
    elif isinstance(value, Text):
        value = value.parts
    elif isinstance(value, Condition):
        value = value.operands
    elif not isinstance(value, list):
        return []
    return [ref for item in value for ref in references(item)]


def literals(value: Any) -> list[str]:
    """Return every string and number in a value as text, with whole numbers spelt as integers."""
    found = []
    for _, leaf in leaves(value):
        if isinstance(leaf, Text | Condition):
            found += literals(list(leaf.parts if isinstance(leaf, Text) else leaf.operands))
        elif type(leaf) in (str, int, float):
            found.append(as_text(int(leaf) if type(leaf) is float and leaf.is_integer() else leaf))
    return found


def substitute(value: Any, replace: Callable[[Ref], Any]) -> Any:
    """Return a copy of a value with each reference replaced. Replacements are not searched."""
    if isinstance(value, Ref):
        return replace(value)
    if isinstance(value, Text):
        return interpolate(substitute(part, replace) for part in value.parts)
    if isinstance(value, Condition):
        return Condition(value.op, tuple(substitute(item, replace) for item in value.operands))
    if isinstance(value, dict):
        return {key: substitute(item, replace) for key, item in value.items()}
    if isinstance(value, list):
        return [substitute(item, replace) for item in value]
    return value


def resolve(value: Any, results: Mapping[str, Any]) -> Any:
    """Evaluate a value's references and conditions on `results`. Raises `UnresolvedError`."""
    if not isinstance(value, Condition):
        return substitute(value, lambda ref: _follow(ref, results))
    # `and` and `or` short-circuit as in Python, so that `s1.items and s1.items[0].open` is safe.
    operands = (resolve(item, results) for item in value.operands)
    if value.op in ("and", "or"):
        return all(map(truth, operands)) if value.op == "and" else any(map(truth, operands))
    given = list(operands)
    if value.op in ("==", "!=") and any(isinstance(one, int | float | None) for one in given):
        for text in (one for one in given if isinstance(one, str) and _SPELT_SCALAR.fullmatch(one)):
            raise UnresolvedError(f"the condition cannot be decided: {text!r} is text")
    try:
        return UNARY[value.op](*given) if value.op in UNARY else COMPARISONS[value.op](*given)
    except TypeError as error:
        raise UnresolvedError(f"the condition cannot be decided: {error}") from None


def truth(value: Any) -> bool:
    """Return whether a condition's value is true. Text such as "False" is neither, and raises."""
    if isinstance(value, str) and _SPELT_FALSE.fullmatch(value):
        raise UnresolvedError(f"the condition cannot be decided: {value!r} is text")
    return bool(value)


def _follow(ref: Ref, results: Mapping[str, Any]) -> Any:
    if ref.step == SEEN and ref.path:
        tool, seen = f"{SEEN_NAME}.{ref.path[0]}", results.get(SEEN, {})
        found = {tool: seen[ref.path[0]]} if ref.path[0] in seen else {}
        return _follow(Ref(tool, ref.path[1:]), found)
    name = "the item" if ref.step == ITEM else f"the result of {ref.step}"
    if ref.step not in results:
        raise UnresolvedError(f"{name} does not exist")
    value = results[ref.step]
    for key in ref.path:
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

"""The values of a step's arguments: JSON, with references, text and operations at any depth."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from bdi_plugin.limits import DEFAULT_LIMITS, Limits
from bdi_plugin.plans.evaluator import Evaluator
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
from bdi_plugin.plans.operators import COMPARISONS, CONDITIONS

__all__ = [
    "COMPARISONS",
    "ITEM",
    "NOT_A_CONDITION",
    "SEEN",
    "SEEN_NAME",
    "Inexact",
    "Operation",
    "Path",
    "Ref",
    "Text",
    "UnresolvedError",
    "Variable",
    "as_text",
    "children",
    "computes",
    "indexed",
    "interpolate",
    "leaves",
    "literals",
    "mapped",
    "references",
    "resolve",
    "substitute",
    "walk",
]


NOT_A_CONDITION = (str, Text, dict, list)
"""Types that are refused as a step's condition, since their truth would not depend on results."""

_WITH_PATH = (Ref, Variable, Operation)


def interpolate(parts: Iterable[Any]) -> str | Text:
    """Join parts into a `Text`, merging adjacent strings, or a `str` if all are constants."""
    joined: list[Any] = []
    for part in parts:
        for piece in part.parts if isinstance(part, Text) else (part,):
            if isinstance(piece, _WITH_PATH):
                joined.append(piece)
            elif isinstance(piece, list | dict) and any(
                isinstance(inner, _WITH_PATH) for inner in walk(piece)
            ):
                joined.append(Operation("format", (piece, "")))
            elif joined and isinstance(joined[-1], str):
                joined[-1] += as_text(piece)
            elif piece != "":
                joined.append(as_text(piece))
    if not all(isinstance(piece, str) for piece in joined):
        return Text(tuple(joined))
    return str(joined[0]) if joined else ""


def indexed(value: Any, *keys: Any) -> Any:
    """Return the value that stands for `value[key]`, for each key in turn."""
    for key in keys:
        if type(key) in (str, int) and isinstance(value, _WITH_PATH):
            value = replace(value, path=(*value.path, key))
        else:
            value = Operation("[]", (value, key))
    return value


def children(value: Any) -> Iterable[Any]:
    """Return the values that are directly inside a value."""
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, Text):
        return value.parts
    if isinstance(value, Operation):
        return value.operands
    return value if isinstance(value, list) else ()


def walk(value: Any) -> Iterator[Any]:
    """Yield a value, and then every value inside it."""
    yield value
    for child in children(value):
        yield from walk(child)


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Return a copy of a value, with `change` applied to each of its `children`."""
    if isinstance(value, dict):
        return {key: change(item) for key, item in value.items()}
    if isinstance(value, list):
        return [change(item) for item in value]
    if isinstance(value, Text):
        return interpolate(map(change, value.parts))
    if not isinstance(value, Operation):
        return value
    operands = tuple(map(change, value.operands))
    if value.op == "[]":
        return indexed(*operands, *value.path)
    return Operation(value.op, operands, value.path, value.binds)


def computes(value: Any) -> bool:
    """Return whether a value holds an operation, other than the tests of a step's condition."""
    if isinstance(value, Operation) and value.op in CONDITIONS and not value.path:
        return any(map(computes, value.operands))
    return any(isinstance(inner, Operation) for inner in walk(value))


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
    elif isinstance(value, Operation):
        value = value.operands
    elif not isinstance(value, list):
        return []
    return [ref for item in value for ref in references(item)]


def literals(value: Any) -> list[str]:
    """Return every string and number in a value as text, with whole numbers spelt as integers."""
    found = []
    for _, leaf in leaves(value):
        if isinstance(leaf, Text | Operation):
            inner = list(children(leaf))
            # A format such as ".2f" is syntax, and no value of the user's.
            found += literals(inner[:1] if getattr(leaf, "op", "") == "format" else inner)
        elif type(leaf) in (str, int, float):
            found.append(as_text(int(leaf) if type(leaf) is float and leaf.is_integer() else leaf))
    return found


def substitute(value: Any, replacement: Callable[[Ref], Any]) -> Any:
    """Return a copy of a value with each reference replaced. Replacements are not searched."""
    if isinstance(value, Ref):
        return replacement(value)
    if value is None or isinstance(value, str):
        return value
    return mapped(value, lambda item: substitute(item, replacement))


def resolve(value: Any, results: Mapping[str, Any], limits: Limits = DEFAULT_LIMITS) -> Any:
    """Evaluate a value's references and operations on `results`. Raises `UnresolvedError`."""
    return Evaluator(limits).resolve(value, results)

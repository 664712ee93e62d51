"""Checks a call's arguments against its tool's schema, and converts them where nothing is lost."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter, ValidationError

from bdi_plugin.catalog.catalog import respell, suggest
from bdi_plugin.catalog.shapes import Shape, kind_of
from bdi_plugin.catalog.tool import Tool
from bdi_plugin.plans.text_writer import write_value
from bdi_plugin.plans.values import Operation, Path, Ref, Text, leaves, references

_UNKNOWN = (Ref, Text, Operation)
# Whether a list or an object meets these keywords depends on the values inside it.
_BY_CONTENT = frozenset(
    {"enum", "const", "not", "contains", "uniqueItems", "oneOf", "unevaluatedProperties"}
)
_SCALARS = {"integer": int, "number": float, "boolean": bool}


def argument_faults(tool: Tool, args: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield a problem code and message for each way in which `args` break the tool's schema.

    A reference is assumed to fit, since its value is not known until run time.
    """
    unknown = [name for name in args if tool.takes.at(name) is None]
    for name in unknown:
        hint = suggest(name, tool.takes.fields) or "; it takes none" * (not tool.takes.fields)
        yield "unknown_argument", f"`{tool.name}` has no parameter `{name}`{hint}"
    for name, value in args.items():
        if isinstance(value, dict | list):
            yield from _misspelt(tool, value, (name,))
    given: Any = (
        {name: value for name, value in args.items() if name not in unknown} if unknown else args
    )
    holes: dict[Path, Any] = {}
    if references(given):
        holes = {path: leaf for path, leaf in leaves(given) if isinstance(leaf, _UNKNOWN)}
        given = _blanked(given)
    if tool.validator.is_valid(given):
        return
    for error in tool.validator.iter_errors(given):
        if not _certain(error, holes):
            continue
        path = tuple(error.instance_path)
        if error.kind.name == "required":
            where = _name((*path, error.kind.property))
            yield "missing_argument", f"`{tool.name}` needs the argument `{where}`"
        else:
            place = f"argument `{_name(path)}`" if path else "the arguments"
            yield "invalid_argument", f"{place} of `{tool.name}`: {_reason(error, tool, path)}"


def _misspelt(tool: Tool, value: Any, path: Path) -> Iterator[tuple[str, str]]:
    """Report nested keys that differ from a listed field only in case or separators.

    A schema may allow unlisted keys, but such a key is almost certainly a mistake.
    """
    shape = shape_at(tool.takes, path)
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if shape and isinstance(key, str) and shape.at(key) is None:
            if meant := respell(key, set(shape.fields) - value.keys()):
                yield "unknown_argument", f"`{_name(path)}` has no `{key}`; did you mean `{meant}`?"
        elif shape and isinstance(item, dict | list):
            yield from _misspelt(tool, item, (*path, key))


def _blanked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _blanked(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_blanked(item) for item in value]
    return "<reference>" if isinstance(value, _UNKNOWN) else value


def _certain(error: Any, holes: Mapping[Path, Any]) -> bool:
    """Return whether a validation error holds whatever values the references (`holes`) take."""
    if not holes:
        return True
    path, kind = tuple(error.instance_path), error.kind.name
    if isinstance(holes.get(path), Ref | Operation) or {"then", "else"} & set(
        error.evaluation_path
    ):
        return False
    if type(error.kind).__name__.endswith(("AnyOf", "OneOfNotValid")):
        return all(any(_certain(e, holes) for e in branch) for branch in error.kind.context)
    if path in holes:
        return bool(kind == "type")
    return kind not in _BY_CONTENT or not any(hole[: len(path)] == path for hole in holes)


def _reason(error: Any, tool: Tool, path: Path) -> str:
    shape = shape_at(tool.takes, path)
    if error.kind.name in ("anyOf", "oneOf", "enum") and shape:
        return f"{write_value(error.instance)[:80]} does not fit {shape.describe()[:400]}"
    message = str(error.message)
    return message if len(message) < 240 else f"{message[:80]} ... {message[-120:]}"


def _name(path: Path) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)[1:]


def shape_at(shape: Shape, path: Path) -> Shape | None:
    found: Shape | None = shape
    for key in path:
        found = found and found.at(key)
    return found


def coerced(value: Any, shape: Shape | None) -> Any:
    """Convert a value to the type or enum spelling that the shape wants, where nothing is lost."""
    if shape is None or isinstance(value, _UNKNOWN):
        return value
    if isinstance(value, str) and shape.choices and value not in shape.choices:
        # Signs and points carry meaning in a value, as in "A-" or "1.5"; only words are respelt.
        words = [c for c in shape.choices if isinstance(c, str) and _is_words(c)]
        value = (_is_words(value) and respell(value, words)) or value
    if not shape.allows(kind_of(value)):
        value = next((v for v in _conversions(value) if shape.allows(kind_of(v))), value)
    if isinstance(value, dict):
        return {key: coerced(item, shape.at(key)) for key, item in value.items()}
    if isinstance(value, list):
        return [coerced(item, shape.at(index)) for index, item in enumerate(value)]
    return value


def as_received(value: Any, shape: Shape | None) -> Any:
    """Convert a value as pydantic will for the tool, which is further than `coerced` goes."""
    if shape is None:
        return value
    if isinstance(value := coerced(value, shape), dict):
        return {key: as_received(item, shape.at(key)) for key, item in value.items()}
    if isinstance(value, list):
        return [as_received(item, shape.at(index)) for index, item in enumerate(value)]
    for kind, python in () if shape.allows(kind_of(value)) else _SCALARS.items():
        with suppress(ValidationError):
            if shape.allows(kind):
                return TypeAdapter(python).validate_python(value)
    return value


def _is_words(text: str) -> bool:
    return text[:1].isalpha() and text[-1:].isalpha() and not any(map(str.isdigit, text))


def _conversions(value: Any) -> Iterator[Any]:
    """Yield the lossless conversions of a value to other types."""
    if isinstance(value, float) and value.is_integer():
        yield int(value)
    elif isinstance(value, int) and not isinstance(value, bool):
        yield str(value)
    elif isinstance(value, str):
        if value.lower() in ("true", "false"):
            yield value.lower() == "true"
        yield from _decoded(value)


def _decoded(text: str) -> Iterator[Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return
    if isinstance(value, list | dict):
        if text.count("[") + text.count("{") < 32 and "NaN" not in text and "Infinity" not in text:
            yield value
    elif type(value) is int and str(value) == text:
        yield value
    elif (
        isinstance(value, float) and math.isfinite(value) and Decimal(repr(value)) == Decimal(text)
    ):
        yield value
        if value.is_integer() and abs(value) < 2**53:
            yield int(value)

"""Converts values and tool output to JSON-compatible data, and recognises error results."""

import dataclasses
import json
import re
from contextlib import suppress
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

_ERROR_TEXT = re.compile(
    r"\s*(?:\[?(?i:(?:tool )?error|exception)"
    r"(?:\s*$|[:!\]]| - | \(?[0-9]{3}\b| (?:\w+ing|while|in|code|occurred)\b[^:\n]{0,80}:)"
    r"|[\w.]*(?:Error|Exception)[:(]"
    r"|<(?:tool_use_)?error>|(?:错误|錯誤|エラー|오류)[:\N{FULLWIDTH COLON}]"
    r"|An error occurred\b|Failed to |Traceback \(most recent call last\))"
)
_ERROR_FIELD = re.compile(
    r"error\w*|message|code|details?|success|ok|status(?:_code)?|type|reason|request_id"
)
_STRICT = json.JSONEncoder(allow_nan=False, ensure_ascii=False)

Place = list[str | int]
"""The keys and indices that lead to one part of a value."""


def jsonable(value: Any) -> Any:
    """Convert a value to JSON-compatible data. What JSON cannot represent becomes a string."""
    with suppress(TypeError, ValueError, RecursionError):
        return json.loads(_STRICT.encode(value).encode())
    try:
        data = to_jsonable_python(value, fallback=_plain, bytes_mode="base64", inf_nan_mode="null")
        return json.loads(
            json.dumps(data, ensure_ascii=False).encode(errors="replace"),
            parse_constant=lambda _: None,
        )
    except (ValueError, RecursionError):
        return str(value)[:100_000].encode(errors="replace").decode()


def _plain(value: Any) -> Any:
    return value.tolist() if _is_numeric_array(value) else str(value)


def _is_numeric_array(value: Any) -> bool:
    """Return whether a value is a NumPy array or scalar that `tolist` converts without loss."""
    return (
        type(value).__module__ == "numpy"
        and hasattr(value, "dtype")
        and value.dtype.kind in "biufUO"
    )


def convert(value: Any) -> tuple[Any, list[Place]]:
    """Convert a value like `jsonable`, and list the places where the copy differs from it.

    Those hold bytes, NaN, text that is not valid Unicode, or an object that has no JSON form.
    """
    inexact: list[Place] = []

    def walk(part: Any, place: Place) -> Any:
        if isinstance(part, BaseModel):
            part = part.model_dump(by_alias=True)
        elif dataclasses.is_dataclass(part) and not isinstance(part, type):
            part = {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}
        elif _is_numeric_array(part):
            part = part.tolist()
        if isinstance(part, dict):
            keys = [
                key if isinstance(key, str) else json.dumps(jsonable(key)).strip('"')
                for key in part
            ]
            if not all(map(_is_exact, keys)):
                inexact.append(place)
            pairs = zip(map(jsonable, keys), part.values(), strict=True)
            return {key: walk(item, [*place, key]) for key, item in pairs}
        if isinstance(part, list | tuple | set | frozenset):
            return [walk(item, [*place, at]) for at, item in enumerate(part)]
        if not _is_exact(part):
            inexact.append(place)
        return jsonable(part)

    try:
        return (jsonable(value), []) if is_json(value) else (walk(value, []), inexact)
    except RecursionError:
        return jsonable(value), [[]]


def is_json(value: Any) -> bool:
    """Return whether `json.dumps` writes a value as valid JSON in valid Unicode."""
    try:
        _STRICT.encode(value).encode()
    except (TypeError, ValueError, RecursionError):
        return False
    return True


def _is_exact(leaf: Any) -> bool:
    if isinstance(leaf, float | str):
        return is_json(leaf)
    try:
        to_jsonable_python(leaf)
    except ValueError:
        return False
    return not isinstance(leaf, bytes | bytearray)


def decode_json(text: str) -> Any:
    """Decode text if it is JSON. Scalars that would not round-trip, like "1.50", stay text."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    if isinstance(value, dict | list):
        return value if is_json(value) else jsonable(value)
    return value if not isinstance(value, str) and json.dumps(jsonable(value)) == text else text


def reports_failure(result: Any) -> bool:
    """Return whether a tool result is only an error: "Error: ...", {"error": ...} or MCP's."""
    if isinstance(result, dict):
        if result.get("isError") is True or result.get("is_error") is True:
            return True
        says_so = result.get("error") or result.get("status") == "error"
        # An object with other fields is data about an error, and a bare `success` is an answer.
        refused = result.get("success") is False and len(result) > 1
        return bool(says_so or refused) and all(_ERROR_FIELD.fullmatch(str(key)) for key in result)
    return isinstance(result, str) and _ERROR_TEXT.match(result[:200]) is not None

"""Converts values and tool output to JSON-compatible data, and recognises error results."""

import json
import re
from typing import Any

from pydantic_core import to_jsonable_python

_ERROR_TEXT = re.compile(r"\s*(?:\w*Error|Exception)(?: executing tool [^:\n]{1,80})?:", re.I)
_ERROR_FIELDS = {"error", "message", "code", "detail", "details", "success", "ok", "status_code"}


def jsonable(value: Any) -> Any:
    """Convert a value to JSON-compatible data. What JSON cannot represent becomes a string."""
    try:
        data = to_jsonable_python(value, fallback=str, bytes_mode="base64", inf_nan_mode="null")
        return json.loads(json.dumps(data).encode(), parse_constant=lambda _: None)
    except (ValueError, RecursionError):
        return str(value)[:100_000].encode(errors="replace").decode()


def decode_json(text: str) -> Any:
    """Decode text if it is JSON. Scalars that would not round-trip, like "1.50", stay text."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    if isinstance(value, dict | list):
        return jsonable(value)
    return value if not isinstance(value, str) and json.dumps(jsonable(value)) == text else text


def reports_failure(result: Any) -> bool:
    """Return whether a tool result is only an error: "Error: ...", or {"error": ...}."""
    if isinstance(result, dict):
        return bool(result.get("error")) and result.keys() <= _ERROR_FIELDS
    return isinstance(result, str) and _ERROR_TEXT.match(result[:200]) is not None

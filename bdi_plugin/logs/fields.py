"""Reads the fields of a logged record, whose spelling and encoding depend on who wrote it."""

import re
from datetime import UTC, datetime
from typing import Any

from bdi_plugin.plain_data import decode_json


def loaded(value: Any) -> Any:
    """Decode a value if it is JSON text, since some exporters write structures as text."""
    return decode_json(value) if isinstance(value, str) else value


def mapping(value: Any) -> dict[str, Any]:
    """Return a dict, decoding it from JSON text if need be. Anything else gives an empty dict."""
    value = loaded(value) if isinstance(value, str) and value.lstrip()[:1] == "{" else value
    return value if isinstance(value, dict) else {}


def first(record: dict[str, Any], *paths: str) -> Any:
    """Return the value at the first of these paths that the record has one at, or else None."""
    for path in paths:
        if (value := at_path(record, path) if "." in path else record.get(path)) is not None:
            return value
    return None


def at_path(value: Any, path: str) -> Any:
    """Return the value at a path such as `data.turns.0`, or None. A key may itself hold dots."""
    value = loaded(value)
    if isinstance(value, list):
        index, _, rest = path.partition(".")
        if not re.fullmatch("-?[0-9]+", index) or not -len(value) <= int(index) < len(value):
            return None
        return at_path(value[int(index)], rest) if rest else value[int(index)]
    if not isinstance(value, dict):
        return None
    if path in value:
        return value[path]
    cut = len(path)
    while (cut := path.rfind(".", 0, cut)) > 0:
        if (
            path[:cut] in value
            and (found := at_path(value[path[:cut]], path[cut + 1 :])) is not None
        ):
            return found
    return None


def timestamp(given: Any) -> float:
    """Convert ISO text or an epoch time in s, ms, us or ns to epoch seconds. Anything else is 0."""
    try:
        if isinstance(given, str) and not given.replace(".", "", 1).isdigit():
            when = datetime.fromisoformat(given)
            return (when if when.tzinfo else when.replace(tzinfo=UTC)).timestamp()
        seconds = float(given or 0)
    except (ValueError, TypeError, OverflowError):
        return 0.0
    while 1e11 < seconds < 1e20:
        seconds /= 1000
    return seconds if 0 < seconds <= 1e11 else 0.0

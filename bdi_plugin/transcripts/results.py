"""Indexes a tool's result by field names such as "orders.*.id", where `*` is any list item."""

import json
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

from bdi_plugin.catalog.shapes import is_field_name
from bdi_plugin.plain_data import reports_failure
from bdi_plugin.plans.canonical import normalized
from bdi_plugin.plans.values import Path
from bdi_plugin.records.run import Call

ANY_ITEM = "*"

_MOST_VALUES, _DEEPEST = 2_000, 8

Fields = dict[str, list[tuple[Path, Any]]]
"""For each field, such as "orders.*.id", the path and the value of each place where it occurs."""


def went_through(call: Call) -> bool:
    """Whether a call succeeded, and so belongs in a transcript. An unlogged result counts."""
    return call.status in ("ok", "reused", "unknown") and not reports_failure(call.result)


def fields_of(result: Any) -> Fields:
    """Index a result by field. An object that is keyed by ids counts as a list.

    Only the first 2,000 values are indexed, breadth first, so the deepest are the ones dropped.
    """
    found: Fields = defaultdict(list)
    for field, path, value in islice(_breadth_first(result), _MOST_VALUES):
        found[field].append((path, value))
    return dict(found)


def _breadth_first(result: Any) -> Iterator[tuple[str, Path, Any]]:
    waiting: deque[tuple[str, Path, Any]] = deque([("", (), result)])
    while waiting:
        yield (place := waiting.popleft())
        field, path, value = place
        if isinstance(value, dict | list) and len(path) < _DEEPEST:
            pairs: Any = value.items() if isinstance(value, dict) else enumerate(value)
            for key, item in islice(pairs, _MOST_VALUES):
                named = isinstance(key, str) and is_field_name(key.replace(" ", "_"))
                waiting.append((joined(field, key if named else ANY_ITEM), (*path, key), item))


def joined(outer: str, inner: str) -> str:
    return f"{outer}.{inner}" if outer and inner else outer or inner


def list_of(field: str) -> str:
    """Return a field's innermost list, such as "orders.*" for "orders.*.id", or "" if none."""
    return field[: field.rfind(ANY_ITEM) + 1]


def identity(value: Any) -> str:
    """Return a key that is equal for values that a tool would treat alike, such as 7 and "7"."""
    return value.strip() if isinstance(value, str) else json.dumps(normalized(value))

"""Shows a result as its view: the labels of a list's items, and the few fields that matter."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from bdi_plugin.plans.values import Path, as_text
from bdi_plugin.transcripts.format import View
from bdi_plugin.transcripts.results import ANY_ITEM, Fields, identity, joined

MOST_ITEMS = 12
"""The most items shown of a list. Choosing a later item is left to the host."""

_LABEL_CHARACTERS = 48
_PUNCTUATION = re.compile(r'[\s;,\[\]{}()@?"\\\x00-\x1f\x7f]+')


def label_of(value: Any) -> str:
    """Return a short label that cannot be taken for syntax. A list or object gives its length."""
    text = str(len(value)) if isinstance(value, list | dict) else as_text(value)
    return _PUNCTUATION.sub(" ", text[:200].lower()).strip()[:_LABEL_CHARACTERS].strip() or "none"


def labels_in(view: View, fields: Fields) -> dict[Path, str]:
    """The label of each item that is shown. Different items with one label are numbered."""
    named = _column(view, view.fields[0], fields) if view.fields else {}
    labels: dict[Path, str] = {}
    given: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for path, item in fields.get(view.items, [])[:MOST_ITEMS]:
        if (same := identity(item)) not in given:
            label = label_of(named.get(path))
            counts[label] += 1
            given[same] = label if counts[label] == 1 else f"{label} #{counts[label]}"
        labels[path] = given[same]
    return labels


def show(views: Sequence[View], fields: Fields) -> str | None:
    """Return the text of a result's views, or None if its tool has none to show."""
    if not (shown := [view for view in views if view.shown]):
        return None
    parts = []
    for view in shown:
        if text := (_list if view.items else _record)(view, fields):
            name = view.items.replace(ANY_ITEM, "").strip(".").rpartition(".")[2]
            parts.append(f"{name}: {text}" if name and len(shown) > 1 else text)
    return "; ".join(parts) or "none"


def _record(view: View, fields: Fields) -> str:
    present = (name for name in view.fields if name in fields)
    return ", ".join(
        f"{name.rpartition('.')[2]} {label_of(fields[name][0][1])}".lstrip() for name in present
    )


def _list(view: View, fields: Fields) -> str:
    columns = [_column(view, name, fields) for name in view.fields[1:]]
    entries = {}
    for path, label in labels_in(view, fields).items():
        details = " ".join(label_of(column[path]) for column in columns if path in column)
        entries[label] = f"{label} ({details})" if details else label
    more = len(fields.get(view.items, ())) > MOST_ITEMS
    return ", ".join([*entries.values(), *["..."] * more])


def _column(view: View, name: str, fields: Fields) -> dict[Path, Any]:
    depth = view.items.count(".") + 1
    return {path[:depth]: value for path, value in fields.get(joined(view.items, name), ())}

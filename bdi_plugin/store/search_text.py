"""The text by which a search finds a run's tool calls."""

from collections.abc import Iterable, Iterator
from typing import Any

MOST_CHARACTERS = 2_000
_LONGEST_VALUE = 200


def search_text(calls: Iterable[tuple[str, Any]]) -> str:
    """Join the tools' names, and then their arguments' values and names, each once."""
    listed = list(calls)
    parts = [*(tool for tool, _ in listed), *_parts([args for _, args in listed])]
    text = " ".join(dict.fromkeys(part[:_LONGEST_VALUE] for part in parts))[:MOST_CHARACTERS]
    return text.replace("\0", " ").encode(errors="replace").decode()


def _parts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from _parts([*value.values(), *value])
    elif isinstance(value, list):
        for item in value:
            yield from _parts(item)
    elif value is not None:
        yield str(value)

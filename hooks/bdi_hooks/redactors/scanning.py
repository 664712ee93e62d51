"""What both redactors need in order to find a value wherever a conversation repeats it."""

import json
import re
from collections.abc import Collection, Mapping

from lru import LRU

from bdi_plugin import Run

_LATIN = "A-Za-z0-9\uff10-\uff19\uff21-\uff3a\uff41-\uff5a"
_CJK = rf"[^\0-\u2e7f{_LATIN}]"
_CHANGE_OF_SCRIPT = re.compile(
    rf"(?={_CJK})(?:(?<=[{_LATIN}])|(?<=[{_LATIN}]\.))|(?<={_CJK})(?=[{_LATIN}])"
)

GAP = "\x1f"
"""A character that patterns take for a space, and that text hardly ever holds."""


def with_gaps(text: str) -> str:
    """Put `GAP` wherever Chinese, Japanese or Korean meets a Latin letter or a digit.

    Those scripts put no space there, so a pattern would find no word boundary.
    """
    return text if text.isascii() else _CHANGE_OF_SCRIPT.sub(GAP, text)


def with_escaped(replacements: Mapping[str, str]) -> dict[str, str]:
    """Add the spellings that each value has in JSON, and in JSON that is quoted inside JSON."""
    spellings: dict[str, str] = {}
    for value, other in replacements.items():
        for ascii_only in (True, False) if _escaped(value, True) != value else ():
            once = _escaped(value, ascii_only), _escaped(other, ascii_only)
            spellings |= {once[0]: once[1], _escaped(once[0], False): _escaped(once[1], False)}
    return {**spellings, **replacements}


def _escaped(text: str, ascii_only: bool) -> str:
    return json.dumps(text, ensure_ascii=ascii_only)[1:-1]


class ThreadMemory:
    """Remembers, in this process, the values that were redacted in a thread's earlier turns.

    A history is clipped, so it can repeat a value without the field that showed it to be private.
    """

    def __init__(self, threads: int = 2_000, values: int = 200) -> None:
        self._found: LRU[tuple[str, str | int], list[str]] = LRU(threads)
        self._most = values

    def recall(self, run: Run) -> list[str]:
        """Return the values that were found in the earlier turns of the run's thread."""
        asked = next((one.content for one in reversed(run.history) if one.role == "user"), "")
        return self._found.get(_key(run, asked), []) if run.history else []

    def keep(self, run: Run, found: Collection[str]) -> None:
        """Remember the last of the values found in a run, and before all those in its answer."""
        if found:
            key, said = _key(run, run.request), run.answer[:4_000]
            kept = sorted(dict.fromkeys([*self._found.get(key, []), *found]), key=said.__contains__)
            self._found[key] = kept[-self._most :]


def _key(run: Run, request: str) -> tuple[str, str | int]:
    """Name a conversation. A client that sends its own history has no thread, only requests."""
    return run.namespace, hash(request[:200]) if run.thread is None else run.thread

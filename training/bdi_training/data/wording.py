"""Judges whether a line is grounded in its conversation, by the words of the right turns."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from bdi_plugin.extend import Conversation, Transcript, TranscriptFormat

_WORD = re.compile(r"[^\W\d_]+|[1-9][0-9]*")
_VALUE_END = re.compile(r"[;\]}]")
_STEM, _END = 4, ""
_LEAST_CASES, _USED_SHARE, _FOLLOWED_SHARE = 3, 0.75, 0.55

Lines = Sequence[tuple[str, str]]
"""The author and the text of each line of a transcript."""


class _Words(NamedTuple):
    """The stems in and around one of the adapter's lines."""

    tool: str
    unsaid: set[str]
    """Those of the line that nothing before it has."""
    heard: set[str]
    """Those of the request."""
    used: set[str]
    """Those of the request that this line or an earlier one of its turn has."""
    pairs: list[tuple[str, str]]
    """Each one of the line, with the next in its value."""


def _stems(text: str) -> list[str]:
    return [word[:_STEM] for word in _WORD.findall(text.casefold())]


def _words(before: Lines, line: str) -> _Words:
    tool, _, rest = line.strip().partition(" ")
    last = max(at for at, (author, _) in enumerate(before) if author == "user")
    heard = set(_stems(before[last][1].partition(":")[2]))
    written = " ".join([line, *(text for author, text in before[last:] if author == "adapter")])
    unsaid = set(_stems(rest)) - set(_stems(" ".join(text for _, text in before)))
    pairs = [pair for value in _VALUE_END.split(rest) for pair in pairwise([*_stems(value), _END])]
    return _Words(tool, unsaid, heard, heard.intersection(_stems(written)), pairs)


class Wording:
    """Counts, for each tool, which words the right lines add, use and put together."""

    def __init__(self, conversations: Iterable[Conversation], format: TranscriptFormat) -> None:
        self.added, self.heard, self.used, written = (Counter[tuple[str, str]]() for _ in range(4))
        pairs = Counter[tuple[str, str, str]]()
        for one in conversations:
            lines = Transcript(one.thread, format).lines
            texts = [(line.author, line.text) for line in lines]
            for at, line in enumerate(lines):
                if line.author == "adapter" and line.turn in one.taught:
                    tool, unsaid, heard, used, own = _words(texts[:at], line.text)
                    self.added.update((tool, word) for word in unsaid)
                    self.heard.update((tool, word) for word in heard)
                    self.used.update((tool, word) for word in used)
                    written.update((tool, word) for word, _ in own)
                    pairs.update((tool, *pair) for pair in own)
        # A word that never ends a value, such as "or", joins two phrases and belongs to neither.
        self.follower = {
            (tool, word): following
            for (tool, word, following), count in pairs.items()
            if pairs[tool, following, _END]
            and _is_usual(count, written[tool, word], _FOLLOWED_SHARE)
        }

    def faults(self, before: Lines, line: str) -> int:
        """Count the words that a line invents or passes over, and the phrases it cuts short."""
        tool, unsaid, heard, used, pairs = _words(before, line)
        invented = sum(not self.added[tool, word] for word in unsaid)
        passed_over = sum(
            _is_usual(self.used[tool, word], self.heard[tool, word], _USED_SHARE)
            for word in heard - used
        )
        cut_short = sum(
            self.follower.get((tool, word), following) != following
            for word, following in pairs
            if word in heard
        )
        return invented + passed_over + cut_short


def _is_usual(count: int, cases: int, share: float) -> bool:
    return cases >= _LEAST_CASES and count >= share * cases

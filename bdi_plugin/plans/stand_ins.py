"""Stand-ins: made-up values of the same form as real ones."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ahocorasick_rs import AhoCorasick, Implementation

from bdi_plugin.plans.canonical import normalized
from bdi_plugin.plans.identifiers import find_whole, is_whole
from bdi_plugin.plans.values import as_text

_CLASSES = ("aeiou", "bcdfghjklmnprstvwz", "123456789")
_ENDING = re.compile(r"(?<=[^@.])\.[a-z]{2,7}$")


def stand_in(value: str, key: bytes) -> str:
    """Return a made-up value of the same form, which is always the same for one value and key.

    Vowels replace vowels, consonants replace other letters, and digits replace digits.
    Punctuation and an email address's top-level domain are kept.
    """
    ending = found[0] if "@" in value and (found := _ENDING.search(value)) else ""
    head = value[: len(value) - len(ending)]
    for attempt in range(4):
        noise = hashlib.shake_256(b"%b%d%b" % (key, attempt, head.lower().encode())).digest(
            len(head)
        )
        made = "".join(map(_like, head, noise))
        if made != head:
            break
    return made + ending


def _like(char: str, noise: int) -> str:
    if not char.isalnum():
        return char
    choices = _CLASSES[2 if char.isdigit() else char.lower() not in _CLASSES[0]]
    made = choices[noise % len(choices)]
    return made.upper() if char.isupper() else made


class Replacer:
    """Replaces given values where they occur in a string, or as a number, in linear time.

    Args:
        replacements: What replaces each value. Where values overlap, the longest is replaced.
        whole: Replace a value only where it is not part of a longer word or number.
    """

    def __init__(self, replacements: Mapping[str, str], *, whole: bool = True) -> None:
        self.replacements, self._whole = replacements, whole
        self._values = sorted(filter(None, replacements), key=lambda value: (-len(value), value))
        self._finder = AhoCorasick(
            map(_encodable, self._values), implementation=Implementation.NoncontiguousNFA
        )

    def __call__(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._in_text(value)
        made = self.replacements.get(as_text(normalized(value)))
        try:
            return value if made is None else type(value)(made)
        except ValueError:
            return made

    def _in_text(self, text: str) -> str:
        if not (found := self._finder.find_matches_as_indexes(_encodable(text), overlapping=True)):
            return text
        taken, chosen = bytearray(len(text)), []
        for index, start, end in sorted(found):
            # Longer values come first, so any that overlaps this one covers one of its ends.
            free = not (taken[start] or taken[end - 1])
            if free and (not self._whole or is_whole(text, start, end)):
                taken[start:end] = b"\1" * (end - start)
                chosen.append((start, end, self.replacements[self._values[index]]))
        pieces, done = [], 0
        for start, end, made in sorted(chosen):
            pieces += [text[done:start], made]
            done = end
        return "".join([*pieces, text[done:]])


def _encodable(text: str) -> str:
    """Replace lone surrogates, which the finder refuses, without moving any character."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def split_on(text: str, values: Iterable[str]) -> list[tuple[str, bool]]:
    """Split text into (piece, whether it is one of `values`) pairs. Earlier values win overlaps."""
    pieces = [(text, False)]
    for value in values:
        if value not in text:
            continue
        split = []
        for piece, hit in pieces:
            start = 0
            while not hit and (at := find_whole(value, piece, start)) >= 0:
                split += [(piece[start:at], False), (value, True)]
                start = at + len(value)
            split.append((piece[start:], hit))
        pieces = split
    return pieces

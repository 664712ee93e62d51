"""Stand-ins: made-up values of the same form as real ones."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from typing import Any

from bdi_plugin.plans.canonical import normalized
from bdi_plugin.plans.identifiers import find_whole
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
    """Replaces given values where they occur as whole words in a string, or as a number."""

    def __init__(self, replacements: Mapping[str, str]) -> None:
        self.replacements = replacements
        self.longest_first = sorted(replacements, key=lambda value: (-len(value), value))

    def __call__(self, value: Any) -> Any:
        if isinstance(value, str):
            pieces = split_on(value, self.longest_first)
            return "".join(self.replacements[text] if hit else text for text, hit in pieces)
        made = self.replacements.get(as_text(normalized(value)))
        try:
            return value if made is None else type(value)(made)
        except ValueError:
            return made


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

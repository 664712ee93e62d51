"""Finds ids and email addresses in text. A plan must copy such values, never make them up."""

import re

_TOKEN = re.compile(r"[A-Za-z0-9_](?:[A-Za-z0-9_.@+\-/]*[A-Za-z0-9_])?")
_QUANTITY = re.compile(
    r"[0-9.]+(?:st|nd|rd|th|[A-Za-z]{1,2}|-[A-Za-z\-]+)|[0-9]*\.[0-9]+|[0-9]{1,3}"
)
# In JSON text, the last letter of an escape is not part of the word that follows it.
_ESCAPE = re.compile(r"\\(?:[nrt]|u[0-9a-f]{4})\Z")


def identifiers(text: str) -> list[str]:
    """Return the email addresses and codes with a digit, but not small numbers or measures."""
    return [
        token
        for token in _TOKEN.findall(text)
        if "@" in token or (any(map(str.isdigit, token)) and not _QUANTITY.fullmatch(token))
    ]


def find_whole(part: str, text: str, start: int = 0) -> int:
    """Return the index of `part` in `text`, not inside a longer word or number, or else -1."""
    at = text.find(part, start) if part else -1
    while at >= 0:
        if is_whole(text, at, at + len(part)):
            return at
        at = text.find(part, at + 1)
    return -1


def is_whole(text: str, start: int, end: int) -> bool:
    """Return whether `text[start:end]` is not inside a longer word or number."""
    before, after = text[max(start - 2, 0) : start][::-1], text[end : end + 2]
    if _continues(before, text[start]) and not _ESCAPE.search(text, max(start - 6, 0), start):
        return False
    return not _continues(after, text[end - 1])


def _continues(outside: str, edge: str) -> bool:
    """Return whether a word that ends in `edge` goes on into the adjacent characters `outside`."""
    if not outside or not _is_word(edge):
        return False
    return _is_word(outside[0]) or (outside[0] in ".-@" and _is_word(outside[1:]))


def _is_word(char: str) -> bool:
    # Scripts written without spaces (from U+2E80 up) have no word boundaries.
    return (char.isalnum() or char == "_") and char < "\u2e80"


def mentions(text: str, part: str) -> bool:
    """Return whether `text` contains `part` as a whole word, ignoring case."""
    return find_whole(part.casefold(), text.casefold()) >= 0

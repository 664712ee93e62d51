"""Streams JSON values from a file: JSONL, pretty-printed values, or the items of one big list.

Streaming parsers stop for good at their first error, so this module moves a window over the file
and leaves the parsing to `json`, and to `pyjson5` for comments and trailing commas.
"""

import io
import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

LONGEST = 64_000_000

_CHUNK = 65_536
_BETWEEN = re.compile(r"(?:[\s,\]\ufeff\x1a\x00]+|(?:#|//|```).*)*+")
_WHOLE_LINE = re.compile(r".*\][ \t,]*(?:\n|\Z)")
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)


def documents(file: TextIO) -> Iterator[tuple[int, Any]]:
    """Yield each JSON object or list with the number of the line that it starts on.

    A value that cannot be read is yielded as a `ValueError`, not raised, and reading goes on at the
    next line that is indented no deeper.
    """
    text, line, ended = file.read(_CHUNK), 1, False
    at = _past_gap(text, 0)
    line += text.count("\n", 0, at)
    whole = _WHOLE_LINE.match(text, at)
    at += text.startswith("[", at) and not (whole and whole.end() < _CHUNK)
    while (start := _past_gap(text, at)) < len(text) or not ended:
        value, end = _value(text, start, text[at:start].rpartition("\n")[2], ended)
        if (end or len(text)) - start > LONGEST:
            value = ValueError(f"the record is past the limit of {LONGEST:,} characters")
        elif end is None:
            more = file.read(max(_CHUNK, len(text) - at))
            text, at, ended = text[at:] + more, 0, not more
            continue
        yield line + text.count("\n", at, start), value
        line, at = line + text.count("\n", at, end), end or len(text)
        while end is None and (text := file.readline(_CHUNK)):
            end, at = (0, len(text) - 1) if text.endswith("\n") else (None, 0)


def _past_gap(text: str, at: int) -> int:
    return gap.end() if (gap := _BETWEEN.match(text, at)) else at


def _value(text: str, start: int, indent: str, ended: bool) -> tuple[Any, int | None]:
    """Parse the value at `start`, and say where it ends. The end is None if more text is needed."""
    cause, failed_at = "expected an object or a list", start
    try:
        if opens := text.startswith(("{", "["), start):
            return _DECODER.raw_decode(text, start)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "it is too deep or too large")
        failed_at = getattr(error, "pos", start)
    following = re.compile(rf"\n[ \t]{{0,{len(indent)}}}[^\s}}\]]").search(text, start)
    if not ended and not (following and text.find("\n", failed_at) >= 0):
        return None, None
    import pyjson5

    rest = io.StringIO(text[start : (end := following.start() if following else len(text))])
    try:
        if opens:
            return pyjson5.decode_io(rest, some=True), start + rest.tell()
    except (pyjson5.Json5Exception, ValueError):
        pass
    return ValueError(f"not valid JSON: {cause}"), end

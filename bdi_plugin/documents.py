"""Streams JSON values from a file: JSONL, pretty-printed values, or the items of one big list."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, TextIO

LONGEST = 64_000_000

_BETWEEN = re.compile(r"[\s,\ufeff\x1a\x00]*")
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)
_TRAILING_COMMA = re.compile(rf"({_STRING.pattern})|,(?=\s*[\]}}])")


def documents(file: TextIO) -> Iterator[tuple[int, Any]]:
    """Yield each JSON value with the number of the line that it starts on.

    A value that cannot be read is yielded as a `ValueError`, not raised, so that reading goes on.
    """
    lines = (pair for pair in enumerate(_lines(file), 1) if not _is_blank(pair[1]))
    head = list(islice(lines, 2))
    # An unclosed first line means that values span lines. A damaged first line of JSONL is
    # unclosed too, but then the second line is a whole value with no indent.
    multiline = (
        len(head) == 2
        and _depth(head[0][1]) > 0
        and (head[0][1].strip() == "[" or not _is_record(head[1][1]))
    )
    in_list = multiline and head[0][1].lstrip("\ufeff \t").startswith("[")
    if in_list:
        head[0] = (head[0][0], head[0][1].replace("[", "", 1))
    if not multiline:
        for number, line in chain(head, lines):
            yield from _values(number, line)
        return
    buffered: list[str] = []
    start = depth = size = 0
    for number, line in chain(head, lines):
        start, depth, size = start if buffered else number, depth + _depth(line), size + len(line)
        buffered.append(line if size <= LONGEST else "")
        if depth <= 0:
            text = "".join(buffered).rstrip()
            text = text.removesuffix("]") if in_list and depth < 0 else text
            yield from _values(start, text) if size <= LONGEST else [(start, _too_long())]
            buffered, depth, size = [], 0, 0
    if buffered:
        yield start, ValueError("not valid JSON: the file is cut off")


def _lines(file: TextIO) -> Iterator[str]:
    """Yield the file's lines. An overlong one is cut to `LONGEST + 1` characters."""
    while line := file.readline(LONGEST + 1):
        rest = line
        while len(rest) > LONGEST and not rest.endswith("\n"):
            rest = file.readline(LONGEST + 1)
        yield line


def _is_blank(line: str) -> bool:
    return not (text := line.lstrip("\ufeff \t\r\n\x1a\x00\xa0")) or text.startswith(
        ("#", "//", "```")
    )


def _depth(line: str) -> int:
    bare = _STRING.sub("", line)
    return bare.count("{") + bare.count("[") - bare.count("}") - bare.count("]")


def _is_record(line: str) -> bool:
    return line[0] in "{[" and line.rstrip()[-1] in "}]" and _depth(line) == 0


def _too_long() -> ValueError:
    return ValueError(f"the record is past the limit of {LONGEST:,} bytes")


def _values(number: int, text: str) -> Iterator[tuple[int, Any]]:
    if len(text) > LONGEST:
        yield number, _too_long()
        return
    at, commas_removed = 0, False
    while (gap := _BETWEEN.match(text, at)) and (at := gap.end()) < len(text):
        try:
            value, at = _DECODER.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            if commas_removed:
                cause = (
                    error.msg
                    if isinstance(error, json.JSONDecodeError)
                    else "it is too deep or too large"
                )
                yield (
                    number + getattr(error, "lineno", 1) - 1,
                    ValueError(f"not valid JSON: {cause}"),
                )
                return
            text, commas_removed = (
                text[:at] + _TRAILING_COMMA.sub(lambda found: found[1] or "", text[at:]),
                True,
            )
        else:
            yield number, value

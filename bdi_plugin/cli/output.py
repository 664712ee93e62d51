"""Prints results. Users' text is never read as markup, and its control characters are escaped."""

import json
import re
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def print_text(text: str, *, error: bool = False) -> None:
    stream = sys.stderr if error else sys.stdout
    shown = _CONTROL.sub(lambda char: f"\\x{ord(char[0]):02x}", text)
    encoding = stream.encoding or "utf-8"
    print(shown.encode(encoding, "backslashreplace").decode(encoding), file=stream)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def format_time(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(timestamp))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    from tabulate import tabulate

    cells = [["-" if cell is None else " ".join(str(cell).split()) for cell in row] for row in rows]
    print_text(tabulate(cells, header, "plain", disable_numparse=True))

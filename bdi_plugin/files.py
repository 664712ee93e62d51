"""Opens text files that may be compressed, and in UTF-8, UTF-16, UTF-32 or Windows-1252."""

import codecs
import io
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TextIO, cast

from bdi_plugin.errors import BDIError

_READ = os.O_RDONLY | getattr(os, "O_BINARY", 0)


# A detector would have to read the whole file, since its only accent may be on the last line.
def _as_windows_1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("bdi-windows-1252", _as_windows_1252)


@contextmanager
def open_text(path: str) -> Iterator[TextIO]:
    """Open a file, or standard input for "-". Invalid bytes are read as Windows-1252."""
    from xopen import xopen

    try:
        # Opened with no name, so that xopen goes by the content: browsers unzip and keep ".gz".
        raw = (
            nullcontext(sys.stdin.buffer) if path == "-" else os.fdopen(os.open(path, _READ), "rb")
        )
    except OSError as error:
        raise BDIError(f"cannot read {path}: {error.strerror}") from error
    with raw as file, io.BufferedReader(cast(Any, xopen(file, "rb", threads=0))) as data:
        yield io.TextIOWrapper(data, json.detect_encoding(data.peek(4)[:4]), "bdi-windows-1252")


def read_text(path: str, most: int) -> str:
    """Return a file's text, or raise `BDIError` if it takes more than `most` bytes as UTF-8."""
    with open_text(path) as file:
        text = file.read(most + 1)
    if len(text.encode()) > most:
        raise BDIError(f"{path} is past the limit of {most:,} bytes")
    return text.rstrip("\x1a")

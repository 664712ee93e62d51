"""Opens text files that may be gzipped, or in UTF-8, UTF-16, UTF-32 or Windows-1252."""

import codecs
import gzip
import io
import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TextIO

from bdi_plugin.errors import BDIError


def _as_windows_1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("bdi-windows-1252", _as_windows_1252)


@contextmanager
def open_text(path: str) -> Iterator[TextIO]:
    """Open a file, or stdin for "-", gzipped or not. Invalid bytes are read as Windows-1252."""
    with ExitStack() as stack:
        try:
            raw: Any = (
                sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
            )
        except OSError as error:
            raise BDIError(f"cannot read {path}: {error.strerror}") from error
        raw = raw if hasattr(raw, "peek") else io.BufferedReader(raw)
        if raw.peek(2)[:2] == b"\x1f\x8b":
            raw = stack.enter_context(gzip.GzipFile(fileobj=raw))
        text = io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)[:4]), "bdi-windows-1252")
        try:
            yield text
        finally:
            text.detach()


def read_text(path: str, most: int) -> str:
    """Return a file's text, or raise `BDIError` if it is longer than `most` characters."""
    with open_text(path) as file:
        text = file.read(most + 1)
    if len(text) > most:
        raise BDIError(f"{path} is past the limit of {most:,} bytes")
    return text.rstrip("\x1a")

"""Finds the JSON inside a text, so that its values can be redacted by their field names.

A message can hold JSON amid prose, escaped inside other JSON, or cut short. A JSON parser rejects
all three, so this reader is lenient. It reads Python's quoting too, and takes linear time.
"""

import json
import re
from typing import Any

_TOKEN = re.compile(
    r"""(?:"(?P<double>(?:[^"\\\n]++|\\.)*+)"?|(?<!\w)'(?P<single>(?:[^'\\\n]++|\\.)*+)'?)"""
    r"(?P<colon> *+:)?|(?<![\w.])(?P<number>-?\d{1,30}+(?:\.\d{1,30}+)?)|[{}\[\]]"
)
_ESCAPE = re.compile(r"\\(.)")
_DEEPEST = 32


def embedded_json(text: str) -> list[Any]:
    """Return the objects, arrays and quoted strings in a text that has a quoted key."""
    if '":' not in text and "':" not in text:
        return []
    found: list[Any] = []
    holders: list[Any] = [found]
    key = None
    for token in _TOKEN.finditer(text):
        quoted = token["single"] if token["double"] is None else token["double"]
        if token[0] in ("}", "]"):
            del holders[max(len(holders) - 1, 1) :]
            continue
        if quoted is None:
            value: Any = token["number"] or ({} if token[0] == "{" else [])
        elif token["colon"] and isinstance(holders[-1], dict):
            key = _unescaped(quoted)
            continue
        else:
            value = _unescaped(quoted)
        holder = holders[-1] if len(holders) % _DEEPEST else found
        if isinstance(holder, list):
            holder.append(value)
        elif key is None or key in holder:
            found.append(value if key is None else {key: value})
        else:
            holder[key] = value
        key = None
        if not isinstance(value, str):
            holders.append(value)
    return found


def _unescaped(quoted: str) -> str:
    try:
        return str(json.loads(f'"{quoted}"')) if "\\" in quoted else quoted
    except ValueError:
        return _ESCAPE.sub(r"\1", quoted)

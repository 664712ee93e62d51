"""Translates the Lark that our grammars are written in to llama.cpp's GBNF.

The two differ in how they spell names and strings, and GBNF has no regular expressions.
"""

import json
import re
from functools import lru_cache

_LARK = re.compile(r'(?P<string>"(?:[^"\\]|\\.)*")|/(?P<pattern>(?:[^/\\]|\\.)+)/|(?P<colon>:)')
_PATTERN = re.compile(
    r"(?P<set>\[(?:[^\]\\]|\\.)+\])|(?P<group>\((?:\?:)?)|(?P<same>[)|?*+]|\{[0-9,]+\})|\\?(?P<text>.)"
)


@lru_cache(maxsize=256)
def as_gbnf(lark: str) -> str:
    return f"root ::= start\n{_LARK.sub(_from_lark, lark)}\n"


def _from_lark(found: re.Match[str]) -> str:
    if found["string"]:
        return _literal(json.loads(found["string"]))
    return " ::=" if found["colon"] else f"({_PATTERN.sub(_from_pattern, found['pattern'])})"


def _from_pattern(found: re.Match[str]) -> str:
    if found["set"]:
        return re.sub(r"\\(.)", lambda one: "/" if one[1] == "/" else one[0], found["set"])
    return " (" if found["group"] else found["same"] or f" {_literal(found['text'])}"


def _literal(text: str) -> str:
    escaped = re.sub(r'["\\\x00-\x1f]', lambda one: f"\\x{ord(one[0]):02x}", text)
    return f'"{escaped}"'

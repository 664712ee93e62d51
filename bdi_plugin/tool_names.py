"""Matches tools' names against the patterns of a policy."""

import glob
from fnmatch import fnmatchcase
from functools import lru_cache


def matches(tool: str, pattern: str) -> bool:
    """Return whether a tool's name matches a pattern, in which only `*` is special."""
    return fnmatchcase(tool, _escaped(pattern)) if "*" in pattern else tool == pattern


@lru_cache(maxsize=1024)
def _escaped(pattern: str) -> str:
    return "*".join(map(glob.escape, pattern.split("*")))

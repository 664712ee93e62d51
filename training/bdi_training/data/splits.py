"""Which logged requests are held out. A run's side depends only on the runs before it."""

import hashlib
import re
from collections import defaultdict

from bdi_plugin import Run
from bdi_plugin.extend import identifiers

_HELD_OUT_SHARE = 0.1
_VARIANTS = 3
_VALUE = re.compile(r'"[^"\n]*"|\d+')
_WORD = re.compile(r"[\u2e80-\U0010ffff]|[^\W_\u2e80-\U0010ffff]+")
_COURTESIES = frozenset("a an the hi hello hey please kindly thanks thank you can could".split())


def same_request(request: str) -> str:
    return " ".join(request.casefold().split())


class Splitter:
    """Requests that differ only in values, order, case, punctuation or courtesies are a group.

    A group is held out whole, by its hash. But from its fourth set of values on it is a form of
    everyday traffic, which an adapter has to learn, and each further set goes by its own hash.
    """

    def __init__(self) -> None:
        self._variants: dict[bytes, set[bytes]] = defaultdict(set)

    def holds_out(self, run: Run) -> bool:
        """Call it with each run, oldest first."""
        said = " ".join([*(m.content for m in run.history if m.role == "user"), run.request])
        values = identifiers(said := said.casefold()[-4000:])
        for value in sorted(set(values), key=len, reverse=True):
            said = said.replace(value, " ")
        words = set(_WORD.findall(_VALUE.sub(" ", said))) - _COURTESIES
        group = _hash(words)
        variant, known = _hash({*words, *values, *_VALUE.findall(said)}), self._variants[group]
        if len(known) < _VARIANTS:
            known.add(variant)
        return (group if variant in known else variant)[0] < 256 * _HELD_OUT_SHARE


def _hash(parts: set[str]) -> bytes:
    return hashlib.sha256("\0".join(sorted(parts)).encode(errors="replace")).digest()[:12]

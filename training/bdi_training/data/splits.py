"""Splits logged runs into training and held-out sets. Only earlier runs affect a run's side."""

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
    """Normalise a request's case and whitespace, so that requests can be compared."""
    return " ".join(request.casefold().split())


class Splitter:
    """Holds out a tenth of the requests, keeping near-duplicates on the same side.

    Requests that differ only in values, word order, case, punctuation or courtesies form a group,
    and the group's hash decides their side. A group with more than three sets of values is common
    traffic that the adapter must learn, so each further set is assigned by its own hash.
    """

    def __init__(self) -> None:
        self._variants: dict[bytes, set[bytes]] = defaultdict(set)

    def holds_out(self, run: Run) -> bool:
        """Whether the run is held out. Runs must be passed oldest first."""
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

"""Resolves a line's references against earlier results, and checks where its ids came from.

`@` is the latest value that suits a parameter, `@@` the one before it, and `@double` the item of a
list that was shown with that label.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from bdi_plugin.plans.identifiers import identifiers, mentions
from bdi_plugin.plans.values import Path, as_text
from bdi_plugin.records.run import Call
from bdi_plugin.transcripts.format import Parameter, TranscriptFormat
from bdi_plugin.transcripts.results import Fields, fields_of, identity, list_of
from bdi_plugin.transcripts.views import labels_in

LATEST = "@"

_MOST_BACK, _MOST_LABELS, _MOST_IDS = 3, 64, 64
_DATE_OR_TIME = re.compile(r"[0-9]{1,4}[-/.][0-9]{1,2}(?:[-/.][0-9]{1,4}(?:T[0-9]+)?)?|[0-9.]+Z")
_SEPARATORS = re.compile(r"[\W_]+")
_DISTINCTIVE = 6


def ids_in(text: str) -> list[str]:
    """Return the addresses and codes in a text, except dates and times, which calls reformat."""
    return [token for token in identifiers(text) if not _DATE_OR_TIME.fullmatch(token)]


@dataclass(eq=False)
class Result:
    """A call's result. A call that is planned but has not run yet has a `step` and no fields."""

    call: Call

    @cached_property
    def fields(self) -> Fields:
        return {} if self.call.cut or self.call.result is None else fields_of(self.call.result)

    @cached_property
    def identities(self) -> dict[str, set[str]]:
        """The distinct values of each field."""
        return {name: {identity(v) for _, v in places} for name, places in self.fields.items()}

    @property
    def awaited(self) -> bool:
        return self.call.status == "pending"


class Target(NamedTuple):
    """The value that a reference points at, with its result and its path in that result."""

    result: Result
    path: Path
    value: Any


@dataclass
class Scope:
    """The results and messages before a line, including those that the window has dropped."""

    format: TranscriptFormat
    results: list[Result] = field(default_factory=list)
    messages: list[str] = field(default_factory=list)

    def references(self, parameter: Parameter) -> dict[str, Target]:
        """Return the target of each valid reference, preferring `@`, then labels, then `@@`."""
        latest: dict[str, Target] = {}
        chosen: dict[str, Target] = {}
        owners = {owner for owner, _ in parameter.sources}
        # A look-up that found nothing counts too, or `@` would mean what an earlier one found.
        results = (result for result in reversed(self.results) if result.call.tool in owners)
        for back, result in enumerate(results, 1):
            targets = list(self._targets(parameter, result))
            if back <= _MOST_BACK and len({identity(t.value) for t, _ in targets}) == 1:
                latest[LATEST * back] = targets[0][0]
            for target, label in targets:
                if label:
                    chosen.setdefault(LATEST + label, target)
            if len(chosen) >= _MOST_LABELS:
                break
        first = {LATEST: latest.pop(LATEST)} if LATEST in latest else {}
        return {**first, **chosen, **latest}

    def _targets(self, parameter: Parameter, result: Result) -> Iterator[tuple[Target, str]]:
        tool = result.call.tool
        views = self.format.tools[tool].views if tool in self.format.tools else []
        for source in (name for owner, name in parameter.sources if owner == tool):
            items = list_of(source)
            if result.awaited and not items:
                # Two steps' results may differ, so the step's id stands for the value.
                yield Target(result, tuple(filter(None, source.split("."))), result.call.step), ""
            view = next((v for v in views if v.items == items), None)
            labels = labels_in(view, result.fields) if view and items else {}
            for path, value in result.fields.get(source, ()):
                if value not in (None, ""):
                    yield Target(result, path, value), labels.get(path[: items.count(".") + 1], "")

    def said_ids(self) -> list[str]:
        """The ids in the messages, the newest first."""
        found = (token for text in reversed(self.messages) for token in ids_in(text))
        return list(dict.fromkeys(found))[:_MOST_IDS]

    def invented(self, parameter: Parameter, value: Any, *, results: bool = True) -> str | None:
        """Return an id in `value` that is in no message nor, with `results`, in any result."""
        text = as_text(value).strip()
        if parameter.identifier:
            ids = [text] if text and not isinstance(value, bool | None) else []
        elif parameter.closed:
            ids = []
        else:
            ids = [token for token in ids_in(text) if any(c.isalpha() for c in token)]
        if not ids:
            return None
        shown = [as_text(one.call.result) for one in self.results if results and not one.awaited]
        known = "\n".join([*self.messages, *shown])
        return next((token for token in ids if not _occurs(token, known)), None)

    def spelling(self, text: str) -> str:
        """Restore a lower-case value's spelling from the latest result that has it, if any."""
        for result in reversed(self.results):
            for places in result.fields.values():
                for _, value in places:
                    if isinstance(value, str) and value.strip().lower() == text:
                        return value.strip()
        return text


def _occurs(token: str, known: str) -> bool:
    """Whether an id is in `known`. A long one may have other separators, as phone numbers do."""
    if mentions(known, token):
        return True
    bare = _SEPARATORS.sub("", token)
    spaced = "[ ()./-]{0,2}".join(map(re.escape, bare))
    whole = rf"(?<!\w)(?<!\w[-./@]){spaced}(?!\w|[-./@]\w)"
    return _DISTINCTIVE <= len(bare) <= 64 and re.search(whole, known, re.I) is not None

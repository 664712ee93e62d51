"""Learns from logged calls how each parameter is written: as text, or as a reference."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

from bdi_plugin.catalog.shapes import Shape, kind_of
from bdi_plugin.plans.identifiers import mentions
from bdi_plugin.plans.values import as_text
from bdi_plugin.transcripts.format import DONE, Parameter
from bdi_plugin.transcripts.references import Result, ids_in
from bdi_plugin.transcripts.results import identity, list_of

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_]+")
_PLAIN_CODE = re.compile(r"[0-9]{4,}|[A-Z0-9]{5,}")
_ID_WORDS = frozenset({"id", "ids", "uuid", "guid", "sku"})
_CODE_WORDS = frozenset({"code", "key", "no", "number", "ref", "reference"})
_DEEPEST, _MOST_FIELDS, _RECENT_RESULTS = 5, 40, 30
_PROSE_WORDS = 12

Source = tuple[str, str]


class Moment(NamedTuple):
    """What had been said and returned when a call was made."""

    conversation: int
    """The number of the conversation that the call is in."""
    request: str
    said: str
    """The messages so far."""
    written: str
    """The arguments of the earlier calls, which the adapter also reads."""
    results: Sequence[Result]


class Use(NamedTuple):
    """A value that a logged call passed, and the context of that call."""

    value: Any
    moment: Moment

    @property
    def text(self) -> str:
        return as_text(self.value).strip()

    @property
    def was_said(self) -> bool:
        return mentions(self.moment.said, self.text)


def learn_parameter(
    name: str, uses: Sequence[Use], shape: Shape | None, old: Parameter | None, depth: int = 0
) -> Parameter:
    """Learn how a parameter is written from its logged values.

    `shape` gives the order of its fields, and `old` the aliases that the parent adapter knows.
    """
    scalars = [use for use in uses if type(use.value) in (str, int, float)]
    identifier = _is_identifier(name, scalars, shape)
    said = [use for use in scalars if identifier and use.was_said]
    exact = sum(use.text in ids_in(use.moment.said) for use in said)
    items = [Use(item, use.moment) for use in uses if type(use.value) is list for item in use.value]
    deeper = depth < _DEEPEST
    inner = (shape and shape.at(-1), old and old.item, depth + 1)
    return Parameter(
        kinds=frozenset(kind_of(use.value) for use in uses),
        fields=_fields(uses, shape, old, depth) if deeper else {},
        item=learn_parameter(name, items, *inner) if items and deeper else None,
        sources=_sources(uses, identifier) if depth else [],
        identifier=identifier,
        verbatim=identifier and exact >= 0.98 * len(said),
        closed=bool(scalars) and (bool(shape and shape.choices) or _is_closed(scalars)),
        caseless=not identifier and _is_caseless(scalars),
    )


def _fields(
    uses: Sequence[Use], shape: Shape | None, old: Parameter | None, depth: int
) -> dict[str, Parameter]:
    objects = [use for use in uses if isinstance(use.value, dict)]
    counts = Counter(name for use in objects for name in use.value)
    used = dict(counts.most_common(_MOST_FIELDS))
    names = [n for n in dict.fromkeys([*(shape.fields if shape else ()), *counts]) if n in used]
    known = old.fields if old else {}
    gone, new = known.keys() - {*names, *(shape.fields if shape else ())}, set(names) - known.keys()
    if len(gone) == len(new) == 1:
        # A renamed parameter keeps its alias, so that the parent's lines are already right.
        known = {**known, new.pop(): known[gone.pop()]}
    aliases = aliases_for(names, {name: one.alias for name, one in known.items()})
    fields = {}
    for name in names:
        inner = [Use(use.value[name], use.moment) for use in objects if name in use.value]
        learned = learn_parameter(name, inner, shape and shape.at(name), known.get(name), depth + 1)
        always = not depth and len(inner) == len(objects) and bool(learned.sources)
        fields[name] = learned.model_copy(update={"alias": aliases[name], "implicit": always})
    return fields


def aliases_for(names: Iterable[str], kept: Mapping[str, str]) -> dict[str, str]:
    """Give each name a short alias: its longest word that no other has, or else a few words.

    The aliases in `kept` stay as they are.
    """
    words = {name: [w.lower() for w in _WORD.findall(name)] or ["x"] for name in names}
    counts = Counter(word for own in words.values() for word in set(own))
    aliases = {name: kept[name] for name in words if name in kept}
    for name, own in words.items():
        telling = [word for word in own if word not in _ID_WORDS] or own
        unique = sorted((word for word in telling if counts[word] == 1), key=len, reverse=True)
        options = [*unique, "_".join(dict.fromkeys([telling[0], telling[-1]])), "_".join(own)]
        options += [f"{options[-1]}{number}" for number in range(2, len(words) + 3)]
        if name not in aliases:
            aliases[name] = next(o for o in options if o != DONE and o not in aliases.values())
    return aliases


def _is_identifier(name: str, uses: Sequence[Use], shape: Shape | None) -> bool:
    if not uses or (shape and shape.choices):
        return False
    given = sum(use.was_said or any(_holders(use)) for use in uses) / len(uses)
    last_word = "".join(_WORD.findall(name)[-1:]).lower()
    if last_word in _ID_WORDS:
        # An id that is never given, such as a constant, could otherwise never be written.
        return given >= 0.5 or not _is_closed(uses)
    coded = sum(isinstance(use.value, str) and ids_in(use.text) == [use.text] for use in uses)
    plain = sum(_PLAIN_CODE.fullmatch(use.text) is not None for use in uses)
    unique = (last_word in _CODE_WORDS or plain >= 0.8 * len(uses)) and not _is_closed(uses)
    return (unique or coded >= 0.8 * len(uses)) and given >= 0.9


def _holders(use: Use) -> Iterator[tuple[Source, bool]]:
    """Yield the result fields from which a reference can reach the value.

    Each comes with whether that is the field's only value.
    """
    same, passed = identity(use.value), Counter[Source]()
    for result in reversed(use.moment.results[-_RECENT_RESULTS:]):
        for name, values in result.identities.items():
            passed[source := (result.call.tool, name)] += 1
            if same in values and (list_of(name) or passed[source] <= 2):
                yield source, len(values) == 1


def _sources(uses: Sequence[Use], identifier: bool) -> list[Source]:
    """Choose the fewest result fields that supply the most values.

    Values that the adapter can copy from the transcript are ignored, unless they are ids.
    """
    uses = [use for use in uses if use.value not in (None, "", [], {}) and use.value is not True]
    if not identifier:
        uses = [u for u in uses if not (u.was_said or mentions(u.moment.written, u.text))]
    found = [dict(_holders(use)) for use in uses]
    left, sources = [holders for holders in found if holders], list[Source]()
    if not identifier:
        alone = sum(any(holders.values()) for holders in left)
        # A value from a small set, such as an option, costs less to learn than its list to read.
        if len(left) < max(3, 0.8 * len(uses)) or (alone < 0.8 * len(left) and _is_closed(uses)):
            return []
    while counts := Counter(source for holders in left for source in holders):
        # Of equally good fields, one outside any list needs no view.
        best = max(counts, key=lambda source: (counts[source], not list_of(source[1])))
        if sources and counts[best] < max(2, 0.01 * len(uses)):
            break
        sources.append(best)
        left = [holders for holders in left if best not in holders]
    return sources


def _is_closed(uses: Sequence[Use]) -> bool:
    """Whether the values form a small set: nearly all occur in at least three conversations."""
    conversations = defaultdict(set)
    for use in uses:
        conversations[use.text.lower()].add(use.moment.conversation)
    return sum(len(conversations[use.text.lower()]) > 2 for use in uses) >= 0.85 * len(uses)


def _is_caseless(uses: Sequence[Use]) -> bool:
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for use in uses:
        spellings[use.text.lower()][use.text] += 1
    odd = sum(counts.total() - max(counts.values()) for counts in spellings.values())
    return odd >= max(5, 0.05 * len(uses))


def prose_parameters(uses: Sequence[Use]) -> list[str]:
    """Return a tool's parameters that usually hold sentences composed by the caller."""
    texts = defaultdict(list)
    for use in uses:
        for name, value in use.value.items():
            if isinstance(value, str):
                texts[name].append(Use(value, use.moment))
    return [
        name
        for name, own in texts.items()
        if 2 * len(own) > len(uses)
        and median(max(len(use.text.split()), len(use.text) // 10) for use in own) >= _PROSE_WORDS
        and not _is_closed(own)
        and 2 * sum(use.was_said for use in own) < len(own)
    ]

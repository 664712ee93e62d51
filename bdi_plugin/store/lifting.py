"""Lifts the calls that an agent made into the plan that would have made them."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any, NamedTuple

from bdi_plugin.plans.canonical import normal, reduced
from bdi_plugin.plans.identifiers import mentions
from bdi_plugin.plans.plan import Plan, Step
from bdi_plugin.plans.stand_ins import split_on
from bdi_plugin.plans.values import Path, Ref, as_text, interpolate, leaves
from bdi_plugin.store.records import Call, Run, Shape

_MOST_PLACES = 5_000
_NUMBER = re.compile(r"(?<![\w.])[0-9][0-9,]{0,30}(?:\.[0-9]{1,30})?")
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+")


class _Place(NamedTuple):
    ref: Ref
    wave: int
    tool: str


def lift(run: Run) -> Plan:
    """An argument that came from an earlier result becomes a reference. Failed attempts go."""
    read_only = {tool["name"] for tool in run.tools if tool.get("bdi", {}).get("read_only")}
    said = "\n".join([*(message.content for message in run.history), run.request])
    calls = [call for call in run.steps if call.status in ("ok", "unknown")]
    sources = _Sources(said)
    steps: list[Step] = []
    waves: dict[str, int] = {}
    # A write must follow everything before it, and a read every write. Only the latest of each
    # are kept, because they already follow the rest.
    writes: list[str] = []
    reads: list[str] = []
    grouped = [list(group) for _, group in groupby(sorted(calls, key=_wave), key=_wave)]
    for wave, group in enumerate(grouped):
        first = len(steps)
        for call in group:
            step = Step(f"s{len(steps) + 1}", call.tool, sources.arguments(call))
            earliest = 1 + max((waves[name] for name in step.inputs), default=-1)
            if wave > earliest:
                after = writes if call.tool in read_only else writes + reads
                step = Step(step.id, step.tool, step.args, tuple(after))
            steps.append(step)
            waves[step.id] = wave
        for step, call in zip(steps[first:], group, strict=True):
            if step.tool not in read_only:
                reads = [name for name in reads if name not in step.depends_on]
                writes = [name for name in writes if name not in step.depends_on]
            (reads if step.tool in read_only else writes).append(step.id)
            if wave < len(grouped) - 1:
                sources.add(step.id, call, wave)
    plan = Plan(tuple(steps))
    return reduced(plan) if any(step.after for step in steps) else plan


def shape_of(plan: Plan, levels: int = 1) -> Shape:
    graph, everything = plan.graph, (1 << len(plan.steps)) - 1
    ordered = zip(graph.ancestors, graph.descendants, strict=True)
    beside = sum(
        before | after | 1 << at != everything for at, (before, after) in enumerate(ordered)
    )
    return Shape(
        depth=graph.depth,
        width=max(Counter(graph.levels).values(), default=0),
        parallelism=beside / max(len(plan.steps), 1),
        levels=levels,
    )


def _wave(call: Call) -> int:
    return call.wave


class _Sources:
    """Every value that the results so far hold, and where."""

    def __init__(self, said: str) -> None:
        self.said = said
        self.numbers = {float(text.replace(",", "")) for text in _NUMBER.findall(said)}
        self.places: dict[str, list[_Place]] = defaultdict(list)
        self.quotable: dict[str, str] = {}

    def add(self, step: str, call: Call, wave: int) -> None:
        if call.cut or call.result is None:
            return
        # A result that repeats an argument is not where that value came from.
        echoed = {_key(value) for _, value in _nodes(call.args)}
        for path, value in islice(_nodes(call.result), _MOST_PLACES):
            if (key := _key(value)) not in echoed and value not in (None, "", [], {}):
                self.places[key].append(_Place(Ref(step, path), wave, call.tool))
                if _is_distinctive(value):
                    self.quotable[as_text(value)] = key

    def arguments(self, call: Call) -> dict[str, Any]:
        if not self.places:
            return call.args
        # A value that only one step returned tells which steps this call was looking at.
        options = (self.places.get(_key(leaf), ()) for _, leaf in leaves(call.args))
        sure = {places[0].ref.step for places in options if len(places) == 1}
        return {name: self._value(value, name, sure) for name, value in call.args.items()}

    def _value(self, value: Any, name: str, sure: set[str]) -> Any:
        if not self._was_said(value) and (ref := self._source(value, _key(value), name, sure)):
            return ref
        if isinstance(value, dict):
            return {key: self._value(item, key, sure) for key, item in value.items()}
        if isinstance(value, list):
            return [self._value(item, name, sure) for item in value]
        if not isinstance(value, str) or self._was_said(value):
            return value
        inside = [t for t in self.quotable if t in value and not mentions(self.said, t)]
        pieces = split_on(value, sorted(inside, key=len, reverse=True))
        return interpolate(
            self._source(text, self.quotable[text], "", sure) or text if hit else text
            for text, hit in pieces
        )

    def _was_said(self, value: Any) -> bool:
        if isinstance(value, dict | list):
            return all(self._was_said(leaf) for _, leaf in leaves(value))
        if isinstance(value, str):
            return mentions(self.said, value)
        return type(value) in (int, float) and value in self.numbers

    def _source(self, value: Any, key: str, name: str, sure: set[str]) -> Ref | None:
        ranked = [
            (
                place.ref.step in sure,
                _kinship(name, place),
                place.wave,
                -len(place.ref.path),
                -at,
                place.ref,
            )
            for at, place in enumerate(self.places.get(key, ()))
        ]
        needed = _evidence_needed(value) if name else 0
        return max((rank for rank in ranked if rank[1] >= needed), default=(None,))[-1]


def _nodes(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    yield path, value
    if isinstance(value, dict | list) and len(path) < 8:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _nodes(item, (*path, key))


def _key(value: Any) -> str:
    return f'"{value}' if isinstance(value, str) else json.dumps(normal(value))


def _is_distinctive(value: Any) -> bool:
    """Whether finding it inside a longer text is more than chance."""
    if isinstance(value, str):
        return len(value) >= 3 and not (value.isalpha() and value.islower()) and len(value) < 10_000
    return type(value) in (int, float) and len(as_text(value)) >= 3


def _evidence_needed(value: Any) -> int:
    """How closely the names must agree before a common value is believed to be a reference."""
    if isinstance(value, bool) or value in (0, 1):
        return 3
    small = (
        abs(value) <= 10 if isinstance(value, int) else isinstance(value, str) and len(value) < 3
    )
    return int(small)


def _kinship(name: str, place: _Place) -> int:
    """3: the same specific name. 2: the same name. 1: a word in common. 0: nothing."""
    field = next((key for key in reversed(place.ref.path) if isinstance(key, str)), "")
    ours, theirs, tool = ({w.lower() for w in _WORDS.findall(t)} for t in (name, field, place.tool))
    if (ours == theirs and len(ours) > 1) or (theirs == {"id"} and (ours - theirs) & tool):
        return 3
    return 2 if ours == theirs else int(bool(ours & (theirs or tool)))

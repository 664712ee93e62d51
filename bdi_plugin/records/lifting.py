"""Lifting: reconstructs, from the calls that an agent made, a plan that would have made them."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any, NamedTuple

from bdi_plugin.catalog.shapes import is_field_name
from bdi_plugin.plain_data import reports_failure
from bdi_plugin.plans.canonical import normalized, without_implied_edges
from bdi_plugin.plans.identifiers import mentions
from bdi_plugin.plans.plan import Plan
from bdi_plugin.plans.stand_ins import split_on
from bdi_plugin.plans.steps import REPLAN, Step
from bdi_plugin.plans.values import SEEN, Path, Ref, as_text, interpolate, leaves
from bdi_plugin.records.run import Call, PlanShape, Run
from bdi_plugin.records.thread import Thread

_MOST_PLACES = 5_000
_NUMBER = re.compile(r"(?<![\w.])[0-9][0-9,]{0,30}(?:\.[0-9]{1,30})?")
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+")


class _Place(NamedTuple):
    """A position in an earlier result where a value occurs."""

    ref: Ref
    wave: int
    tool: str
    chosen: bool
    """Whether it is inside one of several items, so that using it means picking that item."""


def lift(run: Run, thread: Thread | None = None) -> Plan:
    """Return the plan that would have made a run's calls. Failed attempts are left out.

    An argument that came from an earlier result becomes a reference. Given the run's `thread`, so
    does one from an earlier turn's result. A value picked from a list stays a literal, after a
    `bdi.replan` step that shows the list, because its index would mean nothing in another run.
    """
    read_only = {tool["name"] for tool in run.tools if tool.get("bdi", {}).get("read_only")}
    said = "\n".join([*(message.content for message in run.history), run.request])
    calls = [call for call in run.steps if call.status in ("ok", "unknown")]
    calls = [call for call in calls if not reports_failure(call.result)]
    sources = _Sources(thread.spoken if thread and len(thread.exchanges) > 1 else said)
    if thread and calls:
        sources.add_seen(thread)
    steps: list[Step] = []
    waves: dict[str, int] = {}
    # A write must follow everything before it, and a read every write. Only the latest of each
    # are kept, because they already follow the rest.
    writes: list[str] = []
    reads: list[str] = []
    shown = 0  # The planner has seen the results of the waves before this one.
    grouped = [list(group) for _, group in groupby(sorted(calls, key=_wave), key=_wave)]
    for wave, group in enumerate(grouped):
        arguments = [sources.arguments(call) for call in group]
        if stops := sources.latest_choice >= shown:
            steps.append(Step(f"s{len(steps) + 1}", REPLAN, {}, (*writes, *reads)))
            writes, reads, shown = [steps[-1].id], [], wave
        first = len(steps)
        for call, args in zip(group, arguments, strict=True):
            step = Step(f"s{len(steps) + 1}", call.tool, args)
            earliest = 1 + max((waves[name] for name in step.inputs), default=-1)
            if wave > earliest or stops:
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
                sources.add(Ref(step.id), call, wave)
    plan = Plan(tuple(steps))
    return without_implied_edges(plan) if any(step.after for step in steps) else plan


def shape_of(plan: Plan, levels: int = 1) -> PlanShape:
    """Measure a plan's depth, width and parallelism. `levels` is its subgoal depth."""
    graph, everything = plan.graph, (1 << len(plan.steps)) - 1
    ordered = zip(graph.ancestors, graph.descendants, strict=True)
    beside = sum(
        before | after | 1 << at != everything for at, (before, after) in enumerate(ordered)
    )
    return PlanShape(
        depth=graph.depth,
        width=max(Counter(graph.levels).values(), default=0),
        parallelism=beside / max(len(plan.steps), 1),
        levels=levels,
    )


def _wave(call: Call) -> int:
    return call.wave


class _Sources:
    """An index of the values in the results so far, for turning arguments into references."""

    def __init__(self, said: str) -> None:
        self.said = said
        self.numbers = {float(text.replace(",", "")) for text in _NUMBER.findall(said)}
        self.places: dict[str, list[_Place]] = defaultdict(list)
        self.quotable: dict[str, str] = {}
        self.latest_choice = -1
        """The latest wave from whose lists a value has been picked."""

    def add_seen(self, thread: Thread) -> None:
        """Index each tool's latest good result from earlier turns, as `seen.TOOL`."""
        earlier = Thread(thread.exchanges[:-1])
        latest = [call for call in earlier.calls if call is earlier.latest(call.tool)]
        for age, call in enumerate(reversed(latest), 1):
            self.add(Ref(SEEN, (call.tool,)), call, -age)

    def add(self, whole: Ref, call: Call, wave: int) -> None:
        if call.cut or call.result is None:
            return
        # A result that repeats an argument is not where that value came from.
        echoed = {_key(value) for _, value, _ in _nodes(call.args)}
        for path, value, chosen in islice(_nodes(call.result), _MOST_PLACES):
            if (key := _key(value)) not in echoed and value not in (None, "", [], {}):
                ref = Ref(whole.step, (*whole.path, *path))
                self.places[key].append(_Place(ref, wave, call.tool, chosen))
                if _is_distinctive(value):
                    self.quotable[as_text(value)] = key

    def arguments(self, call: Call) -> dict[str, Any]:
        """Return a call's arguments, with values from earlier results replaced by references."""
        if not self.places:
            return call.args
        # A value that only one step returned shows that this call read that step's result.
        options = (self.places.get(_key(leaf), ()) for _, leaf in leaves(call.args))
        sure = {places[0].ref.step for places in options if len(places) == 1}
        return {name: self._value(value, name, sure) for name, value in call.args.items()}

    def _value(self, value: Any, name: str, sure: set[str]) -> Any:
        if not self._was_said(value) and (place := self._source(value, _key(value), name, sure)):
            return self._taken(place, value)
        if isinstance(value, dict):
            return {key: self._value(item, key, sure) for key, item in value.items()}
        if isinstance(value, list):
            return [self._value(item, name, sure) for item in value]
        if not isinstance(value, str) or self._was_said(value):
            return value
        inside = [t for t in self.quotable if t in value and not mentions(self.said, t)]
        pieces = split_on(value, sorted(inside, key=len, reverse=True))
        return interpolate(
            self._taken(self._source(text, self.quotable[text], "", sure), text) if hit else text
            for text, hit in pieces
        )

    def _taken(self, place: _Place | None, value: Any) -> Any:
        if place is not None and place.chosen:
            self.latest_choice = max(self.latest_choice, place.wave)
        return value if place is None or place.chosen else place.ref

    def _was_said(self, value: Any) -> bool:
        if isinstance(value, dict | list):
            return all(self._was_said(leaf) for _, leaf in leaves(value))
        if isinstance(value, str):
            return mentions(self.said, value)
        return type(value) in (int, float) and value in self.numbers

    def _source(self, value: Any, key: str, name: str, sure: set[str]) -> _Place | None:
        ranked = [
            (
                (not place.chosen, place.ref.step in sure),
                _name_match(name, place),
                place.wave,
                -len(place.ref.path),
                -at,
                place,
            )
            for at, place in enumerate(self.places.get(key, ()))
        ]
        needed = _evidence_needed(value) if name else 0
        return max((rank for rank in ranked if rank[1] >= needed), default=(None,))[-1]


def _nodes(value: Any, path: Path = (), chosen: bool = False) -> Iterator[tuple[Path, Any, bool]]:
    yield path, value, chosen
    if isinstance(value, dict | list) and len(path) < 8:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            listed = isinstance(key, int) or not is_field_name(key.replace(" ", "_"))
            yield from _nodes(item, (*path, key), chosen or (listed and len(value) > 1))


def _key(value: Any) -> str:
    return f'"{value}' if isinstance(value, str) else json.dumps(normalized(value))


def _is_distinctive(value: Any) -> bool:
    """Return whether a value is unlikely to occur inside a longer text by chance."""
    if isinstance(value, str):
        return len(value) >= 3 and not (value.isalpha() and value.islower()) and len(value) < 10_000
    return type(value) in (int, float) and len(as_text(value)) >= 3


def _evidence_needed(value: Any) -> int:
    """Return the lowest `_name_match` at which a value counts as a reference, not a coincidence."""
    if isinstance(value, bool) or value in (0, 1):
        return 3
    small = (
        abs(value) <= 10 if isinstance(value, int) else isinstance(value, str) and len(value) < 3
    )
    return int(small)


def _name_match(name: str, place: _Place) -> int:
    """Score how well a parameter's name matches the name of a result's field.

    3 is the same specific name, 2 the same name, 1 a word in common, and 0 no match.
    """
    field = next((key for key in reversed(place.ref.path) if isinstance(key, str)), "")
    ours, theirs, tool = ({w.lower() for w in _WORDS.findall(t)} for t in (name, field, place.tool))
    if (ours == theirs and len(ours) > 1) or (theirs == {"id"} and (ours - theirs) & tool):
        return 3
    return 2 if ours == theirs else int(bool(ours & (theirs or tool)))

"""Learns which parts of a tool's results an adapter has to see."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bdi_plugin.plans.values import Path, as_text
from bdi_plugin.transcripts.format import View
from bdi_plugin.transcripts.references import Result
from bdi_plugin.transcripts.results import ANY_ITEM, list_of
from bdi_plugin.transcripts.views import label_of, labels_in

_WORD = re.compile(r"[\u2e80-\U0010ffff]|[^\W_\u2e80-\U0010ffff]+")
_MOST_DETAILS, _MOST_OUTCOMES, _MOST_STATES = 2, 2, 6


class Choice(NamedTuple):
    """An item of a list that a later call used."""

    result: Result
    item: Path
    said: str
    """The latest messages at that call."""


def list_view(items: str, choices: Sequence[Choice], results: Sequence[Result]) -> View:
    """Learn the view of a list from the items that later calls chose.

    The label is the field that best matches the messages, preferring one that tells items apart.
    """
    resemblance: Counter[str] = Counter()
    contrast: Counter[str] = Counter()
    extreme: Counter[tuple[str, Any]] = Counter()
    several = 0
    for choice in choices:
        words, columns = set(_WORD.findall(choice.said.lower())), _columns(items, choice.result)
        several += len(choice.result.fields[items]) > 1
        for name, column in columns.items():
            if choice.item not in column:
                continue
            own, others = column[choice.item], [v for p, v in column.items() if p != choice.item]
            match = _overlap(own, words)
            apart = own not in others
            resemblance[name] += match * (1 if apart else 0.3) + 0.01 * apart  # type: ignore[assignment]
            contrast[name] += bool(others) and all(_overlap(one, words) < match for one in others)
            if others and all(type(value) in (int, float) for value in column.values()):
                for pick in (min, max):
                    extreme[name, pick] += own == pick(column.values()) and apart
    label = max(resemblance, key=resemblance.__getitem__, default="")
    details = [name for (name, _), n in extreme.most_common() if n >= max(3, 0.7 * several)]
    details += [name for name, n in contrast.most_common() if n >= max(3, 0.3 * several)]
    details = [name for name in dict.fromkeys(details) if name != label and not _is_id(name)]
    view = View(items=items, fields=[label, *details[:_MOST_DETAILS]])
    lists = Counter(frozenset(labels_in(view, result.fields).values()) for result in results)
    constant = len(results) >= 20 and max(lists.values()) >= 0.85 * len(results)
    return view.model_copy(update={"shown": not constant})


def _columns(items: str, result: Result) -> dict[str, dict[Path, Any]]:
    """Return each scalar field of a list's items, as a mapping from item path to value."""
    depth = items.count(".") + 1
    columns = {
        name[len(items) + 1 :]: {p[:depth]: v for p, v in places if not isinstance(v, dict | list)}
        for name, places in result.fields.items()
        if list_of(name) == items
    }
    return {name: column for name, column in columns.items() if column}


def _overlap(value: Any, words: set[str]) -> float:
    own = _WORD.findall(as_text(value).lower()[:200])
    return sum(word in words for word in own) / len(own) if own else 0.0


def _is_id(field: str) -> bool:
    return re.search(r"(?:^|[_.-])id$|[a-z]Id$", field) is not None


def outcome_view(followed: Sequence[tuple[Result, str]]) -> View | None:
    """Learn a view of the fields that predict the next tool, such as a status or an empty list.

    `followed` has each result with the next tool of its turn, or "". A rule is fitted on half of
    them and must hold on the other half, so that no field is picked by chance.
    """
    fit, test = followed[::2], followed[1::2]
    usual = Counter(tool for _, tool in fit).most_common(1)[0][0] if fit else ""
    names = dict.fromkeys(n for result, _ in fit for n in result.fields if ANY_ITEM not in n)
    gains: dict[str, int] = {}
    for name in names:
        for state in _states([_state(result, name) for result, _ in fit]):
            seen: dict[Any, Counter[str]] = defaultdict(Counter)
            for result, tool in fit:
                seen[state(_state(result, name))][tool] += 1
            rule = {value: counts.most_common(1)[0][0] for value, counts in seen.items()}
            gain = sum(
                (rule.get(state(_state(result, name)), usual) == tool) - (usual == tool)
                for result, tool in test
            )
            gains[name] = max(gains.get(name, 0), gain)
    telling = [name for name, gain in gains.items() if gain >= max(3, 0.08 * len(test))]
    best = sorted(telling, key=lambda name: -gains[name])[:_MOST_OUTCOMES]
    return View(fields=best) if best else None


def _state(result: Result, name: str) -> Any:
    if name not in result.fields:
        return None
    value = result.fields[name][0][1]
    if isinstance(value, dict | list):
        return f"{min(len(value), 2)} items" if isinstance(value, list) else "object"
    return value if type(value) in (int, float) else label_of(value)


def _states(values: Sequence[Any]) -> Iterator[Any]:
    """Yield functions that bucket a field's values into a few states."""
    if len(set(values)) <= _MOST_STATES:
        yield lambda value: value
    elif all(type(value) in (int, float) for value in values):
        ordered = sorted(values)
        for bound in (ordered[len(ordered) * fifth // 5] for fifth in range(5)):
            yield lambda value, bound=bound: type(value) in (int, float) and value > bound


def declared_views(names: Sequence[str], results: Sequence[Result]) -> list[View]:
    """Build views from declared field names, which omit the `*`, as in "orders.status"."""
    known = {
        ".".join(part for part in name.split(".") if part != ANY_ITEM): name
        for result in results
        for name in result.fields
    }
    grouped = defaultdict(list)
    for name in (known.get(re.sub(r"\[\*?\]", "", name).strip("."), name) for name in names):
        items = list_of(name)
        grouped[items].append(name[len(items) :].lstrip("."))
    return [View(items=items, fields=fields) for items, fields in grouped.items()]

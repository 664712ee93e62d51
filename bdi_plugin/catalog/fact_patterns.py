"""Facts whose terms are paths into a call's arguments or result, as a policy states them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from bdi_plugin.catalog.catalog import suggest
from bdi_plugin.catalog.facts import EQUALS, literal, term
from bdi_plugin.catalog.shapes import Shape

ANY, KEYS, RESULT = "*", "keys()", "result"
_PATH = re.compile(r"\{([^{}.\s]+(?:\.[^{}.\s]+)*)\}")
_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]+")

Path = tuple[str, ...]
Ground = tuple[str | None, ...]
"""A predicate and its terms, in which None matches any term."""


class FactPattern(NamedTuple):
    """A fact such as "card({user}, {result.cards.*.id})", or its negation."""

    terms: tuple[str | Path | None, ...]
    """The predicate, and then constants, paths, and None for each `*`."""
    positive: bool
    text: str

    @classmethod
    def read(cls, text: object) -> "FactPattern":
        """Parse a pattern, or raise `ValueError`."""
        if not isinstance(text, str):
            raise ValueError(f'{text!r} is not a fact; write it as "paid({{order}})"')
        fact, positive = literal(text)
        terms: list[str | Path | None] = []
        for item in map(str, fact):
            if terms and (path := _PATH.fullmatch(item)):
                terms.append(tuple(path[1].split(".")))
            elif "{" in item or "}" in item:
                raise ValueError(f"`{item}` in {text!r} is not a path; write it as {{order.id}}")
            elif _DECIMAL.fullmatch(item) and f'"{item}"' not in text.replace("'", '"'):
                terms.append(str(term(float(item))))
            else:
                terms.append(None if item == ANY else item)
        return cls(tuple(terms), positive, text)

    @property
    def signature(self) -> str:
        """The predicate with its number of terms, as "cabin/2"."""
        return f"{self.terms[0]}/{len(self.terms) - 1}"

    @property
    def paths(self) -> list[Path]:
        return [item for item in self.terms if isinstance(item, tuple)]

    def ground(self, values: Mapping[str, Any]) -> list[Ground]:
        """Return a fact for each way to follow the paths. A missing or null value gives none.

        Paths that are the same up to a `*` take the same item there.
        """
        found: list[tuple[Ground, dict[Path, Any]]] = [((), {})]
        for item in self.terms:
            if isinstance(item, tuple):
                found = [
                    ((*fact, str(term(value))), now)
                    for fact, chosen in found
                    for value, now in _follow(values, item, 0, chosen)
                ]
            else:
                found = [((*fact, item), chosen) for fact, chosen in found]
        return [fact for fact, _ in found]


def _follow(
    value: Any, path: Path, at: int, chosen: dict[Path, Any]
) -> Iterator[tuple[Any, dict[Path, Any]]]:
    if at == len(path):
        if value is not None:
            yield value, chosen
    elif path[at] in (ANY, KEYS) and isinstance(value, dict | list):
        place = path[:at]
        every = value if isinstance(value, dict) else range(len(value))
        for key in [chosen[place]] if place in chosen else every:
            item = key if path[at] == KEYS else value[key]
            yield from _follow(item, path, at + 1, {**chosen, place: key})
    elif path[at] == ANY:  # A parameter may take one value or a list of them.
        yield from _follow(value, path, at + 1, chosen)
    elif isinstance(value, dict):
        yield from _follow(value.get(path[at]), path, at + 1, chosen)


def matching(wanted: Ground, facts: Mapping[Ground, Any]) -> list[Ground]:
    """Return the facts that match one, which may have wildcards. An equality matches if true."""
    if wanted[0] == EQUALS:
        return [wanted] * (wanted[1] == wanted[2])
    if None not in wanted:
        return [wanted] * (wanted in facts)
    return [
        fact
        for fact in facts
        if len(fact) == len(wanted)
        and all(a is None or a == b for a, b in zip(wanted, fact, strict=True))
    ]


def show(fact: Ground) -> str:
    head, *terms = (ANY if item is None else item[:80] for item in fact)
    return f"{head}({', '.join(terms)})" if terms else head


def path_fault(shape: Shape, path: Iterable[str]) -> str | None:
    """Say which field of a path a schema rules out, or return None if the path may exist."""
    for key in path:
        if key in (ANY, KEYS):
            if shape.kinds != frozenset({"array"}) or (inner := shape.at(0)) is None:
                return None
        elif (inner := shape.at(key)) is None:
            return f"there is no field `{key}`{suggest(key, shape.fields)}"
        shape = inner
    return None

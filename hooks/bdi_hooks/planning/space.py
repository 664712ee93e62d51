"""States and actions as bit sets, which is what makes searching them affordable in Python."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any, NamedTuple

from bdi_plugin.extend import (
    EQUALS,
    Action,
    Fact,
    FactLiteral,
    Slot,
    Term,
    Tool,
    argument_faults,
    coerced,
    holds,
    is_open,
    term,
)

_MOST_GROUNDINGS = 20_000


class Move(NamedTuple):
    """A ground action as bit sets of facts. A goal is a move with no effects.

    The facts in `needs` must be true before it, and those in `bars` must be false.
    """

    needs: int
    bars: int
    adds: int = 0
    deletes: int = 0
    call: tuple[str, dict[str, Any]] | None = None

    def allowed(self, state: int) -> bool:
        return state & self.needs == self.needs and not state & self.bars

    def apply(self, state: int) -> int:
        return state & ~self.deletes | self.adds


class Space:
    """Gives each fact a bit. Bit 0 is never true, and stands for a false equality."""

    def __init__(self) -> None:
        self._bits: dict[Fact, int] = {}

    def state(self, facts: Iterable[Fact]) -> int:
        bits = 0
        for fact in facts:
            bits |= self._bits.setdefault(fact, 2 << len(self._bits))
        return bits

    def move(self, action: Action, call: tuple[str, dict[str, Any]] | None = None) -> Move:
        plain = [one for one in action.requires if one.fact[0] != EQUALS]
        equalities = (one for one in action.requires if one.fact[0] == EQUALS)
        impossible = any(not holds(one, ()) and not is_open(one.fact) for one in equalities)
        return Move(
            self.state(fact for fact, positive in plain if positive) | impossible,
            self.state(fact for fact, positive in plain if not positive),
            self.state(action.adds),
            self.state(action.deletes),
            call,
        )

    def goal(self, wanted: Iterable[FactLiteral]) -> Move:
        return self.move(Action(tuple(wanted), frozenset(), frozenset()))


def ground(
    tools: list[Tool], facts: Iterable[Fact], values: dict[Term, Any], space: Space
) -> list[Move]:
    """Return a move for every tool call that could ever be allowed, ignoring deletes.

    `values` holds the argument to write for each known term. A tool is left out if it has a
    required parameter that no fact mentions, because that value would have to be invented.
    """
    tools = [t for t in tools if t.traits.effects and t.slots.issuperset(t.takes.required)]
    known: dict[Term, dict[Fact, None]] = defaultdict(dict)
    for fact in sorted(facts, key=repr):
        known[fact[0]][fact] = None
    moves: dict[tuple[Term, ...], Move | None] = {}
    tried, size = 0, -1
    while size != len(moves):
        size = len(moves)
        for tool in tools:
            for binding in _bindings(tool, known, values):
                if (tried := tried + 1) > 5 * _MOST_GROUNDINGS or len(moves) > _MOST_GROUNDINGS:
                    return [move for move in moves.values() if move]
                names = [name for name in tool.takes.fields if name in binding]
                key = (tool.name, *(binding[name] for name in names))
                if key in moves:
                    continue
                moves[key] = None
                if (args := _arguments(tool, {n: binding[n] for n in names}, values)) is not None:
                    action = tool.action(args)
                    moves[key] = space.move(action, (tool.name, args))
                    for fact in sorted(action.adds, key=repr):
                        known[fact[0]][fact] = None
    return [move for move in moves.values() if move]


def _bindings(
    tool: Tool, known: dict[Term, dict[Fact, None]], values: dict[Term, Any]
) -> Iterator[dict[str, Term]]:
    patterns = [f for f, positive in tool.traits.requires if positive and f[0] != EQUALS]
    rows: list[dict[str, Term]] = [{}]
    while patterns and rows:
        bound = rows[0].keys()
        # Join next on the precondition with the most parameters that are already bound.
        pattern = max(patterns, key=lambda p: (_bound(p, bound), -len(known[p[0]])))
        patterns.remove(pattern)
        shared = [
            (at, t.parameter) for at, t in enumerate(pattern) if type(t) is Slot and t[0] in bound
        ]
        index: dict[tuple[Term, ...], list[dict[str, Term]]] = defaultdict(list)
        for fact in known[pattern[0]]:
            if (match := _match(pattern, fact)) is not None:
                index[tuple(fact[at] for at, _ in shared)].append(match)
        joined = (row | m for row in rows for m in index[tuple(row[name] for _, name in shared)])
        rows = [row for row, _ in zip(joined, range(_MOST_GROUNDINGS), strict=False)]
    free = sorted(tool.slots - rows[0].keys()) if rows else []
    shapes = [tool.takes.at(name) for name in free]
    domains = [[term(c) for c in s.choices] if s and s.choices else list(values) for s in shapes]
    for row in rows:
        for rest in product(*domains):
            yield row | dict(zip(free, rest, strict=True))


def _bound(pattern: Fact, bound: Iterable[str]) -> int:
    return sum(type(item) is Slot and item.parameter in bound for item in pattern)


def _match(pattern: Fact, fact: Fact) -> dict[str, Term] | None:
    if len(pattern) != len(fact):
        return None
    match: dict[str, Term] = {}
    for wanted, given in zip(pattern, fact, strict=True):
        if (match.setdefault(wanted.parameter, given) if type(wanted) is Slot else wanted) != given:
            return None
    return match


def _arguments(
    tool: Tool, binding: dict[str, Term], values: dict[Term, Any]
) -> dict[str, Any] | None:
    args = {}
    for name, item in binding.items():
        if not isinstance(item, str) and item not in values:
            return None
        args[name] = coerced(values.get(item, item), tool.takes.at(name))
    return None if next(argument_faults(tool, args), None) else args

"""Finds a small set of insertions and drops that makes a sequence of steps work.

A beam search, which plans its way past each failing step, finds some repair even in large state
spaces. A uniform-cost search then looks for a cheaper one, and proves it the cheapest if it
finishes within its budget.
"""

import heapq
from itertools import count
from typing import NamedTuple

from bdi_hooks.planning.planner import Planner
from bdi_hooks.planning.space import Move

Script = list[int | Move]
"""The repaired sequence: the position of a step that is kept, or a move that is inserted."""

# Between equally many edits, prefer moving a step to adding one, and adding one to losing one.
_REUSE, _INSERT, _DROP = 9, 10, 11
_BEAM = 4
_PATCH_WORK, _FINISH_WORK, _BEAM_WORK, _EXACT_WORK = 40_000, 500_000, 1_000_000, 1_200_000


class _Partial(NamedTuple):
    cost: int
    state: int
    script: Script


class Editor:
    """Searches for a cheap repair of `steps`, by inserting `moves` and dropping steps.

    The steps whose positions are in `pinned` are never dropped.
    """

    def __init__(self, steps: list[Move], pinned: set[int], moves: list[Move], goal: Move) -> None:
        self.steps, self.pinned, self.goal = steps, pinned, goal
        self.planner = Planner(moves)
        self.written = {step[:4] for step in steps}

    def edit(self, start: int) -> Script | None:
        """Return the cheapest repair found from the state `start`, or None if none is found."""
        rough = self._beam(start)
        exact = self._cheapest(start, rough.cost if rough else None)
        script = exact if exact is not None else rough.script if rough else None
        return script and self._without_copies(start, script)

    def _without_copies(self, start: int, script: Script) -> Script:
        """Drop a step's original where an inserted copy makes it needless, so the step moves."""
        inserted = [entry[:4] for entry in script if not isinstance(entry, int)]
        for at, step in enumerate(self.steps):
            if step[:4] in inserted and at in script and at not in self.pinned:
                shorter = [entry for entry in script if entry != at]
                if self._works(start, shorter):
                    script = shorter
                    inserted.remove(step[:4])
        return script

    def _works(self, state: int, script: Script) -> bool:
        for entry in script:
            move = self.steps[entry] if isinstance(entry, int) else entry
            if not move.allowed(state):
                return False
            state = move.apply(state)
        return self.goal.allowed(state)

    def _price(self, moves: list[Move]) -> int:
        return sum(_REUSE if move[:4] in self.written else _INSERT for move in moves)

    def _extended(self, partial: _Partial, moves: list[Move]) -> _Partial:
        state = partial.state
        for move in moves:
            state = move.apply(state)
        return _Partial(partial.cost + self._price(moves), state, [*partial.script, *moves])

    def _beam(self, start: int) -> _Partial | None:
        beam = [_Partial(0, start, [])]
        for at, step in enumerate(self.steps):
            options: dict[int, _Partial] = {}
            for partial in beam:
                for option in self._ways_past(partial, at, step):
                    if option.state not in options or option.cost < options[option.state].cost:
                        options[option.state] = option
            beam = list(options.values())
            if len(beam) > _BEAM:
                width = _BEAM if self.planner.work < _BEAM_WORK else 1
                beam = heapq.nsmallest(width, beam, key=lambda p: self._estimated_cost(p, at + 1))
        finished: list[_Partial] = []
        for partial in sorted(beam, key=lambda p: self._estimated_cost(p, len(self.steps))):
            if self.planner.work > _BEAM_WORK and (finished or self.planner.work > 2 * _BEAM_WORK):
                break
            rest = self.planner.reach(partial.state, self.goal, _FINISH_WORK)
            if rest is not None:
                finished.append(self._extended(partial, rest))
        return min(finished, key=lambda partial: partial.cost, default=None)

    def _ways_past(self, partial: _Partial, at: int, step: Move) -> list[_Partial]:
        """The ways to get past one step: keep it, make it possible and keep it, or drop it."""
        options = []
        patch: list[Move] | None = []
        if not step.allowed(partial.state):
            affordable = self.planner.work < _BEAM_WORK or at in self.pinned
            patch = self.planner.reach(partial.state, step, _PATCH_WORK) if affordable else None
        if patch is not None:
            cost, state, script = self._extended(partial, patch)
            after = step.apply(state)
            options.append(_Partial(cost, after, [*script, at]))
        if at not in self.pinned and (
            patch != [] or self.planner.relaxed(after, self.goal) is None
        ):
            options.append(partial._replace(cost=partial.cost + _DROP))
        return options

    def _estimated_cost(self, partial: _Partial, at: int) -> float:
        """The cost so far, plus an estimate for the rest, if each step that fails is dropped."""
        cost, state = partial.cost, partial.state
        for step in self.steps[at:]:
            if step.allowed(state):
                state = step.apply(state)
            else:
                cost += _DROP
        self.planner.work += 3 * (len(self.steps) - at)
        sketch = self.planner.relaxed(state, self.goal)
        return float("inf") if sketch is None else cost + _INSERT * len(sketch)

    def _cheapest(self, start: int, bound: int | None) -> Script | None:
        deadline, tick = self.planner.work + _EXACT_WORK, count()
        best = {(0, start): 0}
        came: dict[tuple[int, int], tuple[tuple[int, int], int | Move | None]] = {}
        frontier = [(0, 0, (0, start))]
        while frontier and self.planner.work < deadline:
            cost, _, node = heapq.heappop(frontier)
            at, state = node
            if cost > best[node]:
                continue
            if at == len(self.steps) and self.goal.allowed(state):
                script: Script = []
                while node in came:
                    node, entry = came[node]
                    script += [] if entry is None else [entry]
                return script[::-1]
            ways: list[tuple[int, tuple[int, int], int | Move | None]] = []
            if at < len(self.steps):
                if self.steps[at].allowed(state):
                    ways.append((0, (at + 1, self.steps[at].apply(state)), at))
                if at not in self.pinned:
                    ways.append((_DROP, (at + 1, state), None))
            if bound is None or cost + _REUSE < bound:
                for move in self.planner.allowed(state):
                    price = _REUSE if move[:4] in self.written else _INSERT
                    ways.append((price, (at, move.apply(state)), move))
            self.planner.work += 20 * (len(ways) + 1)
            for price, after, entry in ways:
                total = cost + price
                if (bound is None or total < bound) and total < best.get(after, total + 1):
                    best[after], came[after] = total, (node, entry)
                    heapq.heappush(frontier, (total, -next(tick), after))
        return None

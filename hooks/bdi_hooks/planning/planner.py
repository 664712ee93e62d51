"""A greedy forward planner, guided by plans that ignore deletes (the FF heuristic)."""

import heapq
from itertools import count

from bdi_hooks.planning.space import Move


class Planner:
    """Searches forward from a state for moves that reach a target.

    `work` counts the actions looked at. Budgets limit work, not time, so repairs are repeatable.
    """

    def __init__(self, moves: list[Move]) -> None:
        self.moves = moves
        self.work = 0
        self._relaxed: dict[tuple[int, int, int], list[Move] | None] = {}
        self._allowed: dict[int, list[Move]] = {}

    def allowed(self, state: int) -> list[Move]:
        if state not in self._allowed:
            self.work += len(self.moves)
            self._allowed[state] = [
                m for m in self.moves if state & m.needs == m.needs and not state & m.bars
            ]
        return self._allowed[state]

    def relaxed(self, state: int, target: Move) -> list[Move] | None:
        """A plan that would work if nothing were deleted, or None if there is none."""
        key = (state, target.needs, target.bars)
        if key not in self._relaxed:
            self._relaxed[key] = self._relax(state, target)
        return self._relaxed[key]

    def _relax(self, state: int, target: Move) -> list[Move] | None:
        true, false = state, ~state
        waiting = self.moves
        useful: list[tuple[Move, int, int]] = []
        while target.needs & ~true or target.bars & ~false:
            self.work += len(waiting)
            lacking, held, later = ~true, ~false, []
            for move in waiting:
                if move.needs & lacking or move.bars & held:
                    later.append(move)
                elif move.adds & ~true or move.deletes & ~false:
                    useful.append((move, move.adds & ~true, move.deletes & ~false))
                    true |= move.adds
                    false |= move.deletes
            if len(later) == len(waiting):
                return None
            waiting = later
        needs, bars, plan = target.needs, target.bars, []
        for move, first_true, first_false in reversed(useful):
            if needs & first_true or bars & first_false:
                plan.append(move)
                needs |= move.needs
                bars |= move.bars
        return plan[::-1]

    def reach(self, start: int, target: Move, budget: int) -> list[Move] | None:
        """Find moves that lead to a state that allows `target`, or None within `budget` work."""
        deadline, tick = self.work + budget, count()
        came: dict[int, tuple[int, list[Move]] | None] = {start: None}
        frontier = [(0, 0, start)]
        while frontier and self.work < deadline:
            state = heapq.heappop(frontier)[2]
            if target.allowed(state):
                return shortened(start, _path(came, state), target)
            if (sketch := self.relaxed(state, target)) is None:
                continue
            # Running as much of the relaxed plan as is allowed often goes most of the way.
            options = [(0, self._runnable(state, sketch))]
            options += [(1 if move in sketch else 3, [move]) for move in self.allowed(state)]
            for rank, moves in options:
                after = state
                for move in moves:
                    after = move.apply(after)
                if after not in came:
                    came[after] = (state, moves)
                    priority = -1 if target.allowed(after) else len(sketch) + rank
                    heapq.heappush(frontier, (priority, next(tick), after))
            self.work += 10 * len(options)
        return None

    def _runnable(self, state: int, sketch: list[Move]) -> list[Move]:
        done, waiting = [], list(sketch)
        while ready := [move for move in waiting if move.allowed(state)]:
            self.work += 3 * len(waiting)
            # Prefer a move that deletes no precondition of another ready move.
            harmless = (
                m for m in ready if not any(m.deletes & o.needs for o in ready if o is not m)
            )
            move = next(harmless, ready[0])
            waiting.remove(move)
            done.append(move)
            state = move.apply(state)
        return done


def _path(came: dict[int, tuple[int, list[Move]] | None], state: int) -> list[Move]:
    path: list[Move] = []
    while (link := came[state]) is not None:
        state, moves = link
        path[:0] = moves
    return path


def shortened(start: int, path: list[Move], target: Move) -> list[Move]:
    """Drop each move, with the later moves that need it, if `target` is still reached."""
    at, state = 0, start
    while at < len(path):
        rest, after = [], state
        for move in path[at + 1 :]:
            if move.allowed(after):
                rest.append(move)
                after = move.apply(after)
        if target.allowed(after):
            path = path[:at] + rest
        else:
            state = path[at].apply(state)
            at += 1
    return path

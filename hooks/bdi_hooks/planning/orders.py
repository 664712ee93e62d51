"""Finds one order of a plan's steps that works, and the edges that make every order work."""

from dataclasses import replace

from bdi_hooks.planning.space import Move
from bdi_plugin import Plan
from bdi_plugin.extend import set_bits

_MOST_TRIES = 50_000


def working_order(before: list[int], moves: list[Move], start: int, goal: Move) -> list[int] | None:
    """Find a working order of the moves, as near to the written order as possible.

    `before[i]` is the bit set of the steps that must precede step i. The result is None if no order
    works, or if the search gives up.
    """
    everything = (1 << len(moves)) - 1
    stack = [(0, start, set_bits(everything))]
    order: list[int] = []
    seen = set()
    tries = 0
    while stack and tries < _MOST_TRIES:
        done, state, candidates = stack[-1]
        if done == everything and goal.allowed(state):
            return order
        for index in candidates:
            tries += 1
            after = (done | 1 << index, moves[index].apply(state))
            if not before[index] & ~done and moves[index].allowed(state) and after not in seen:
                seen.add(after)
                order.append(index)
                stack.append((*after, set_bits(everything & ~after[0])))
                break
        else:
            stack.pop()
            del order[-1:]
    return None


def secured(plan: Plan, moves: list[Move], start: int) -> tuple[Plan, list[tuple[str, str]]]:
    """Add the edges that make every order as good as the written one, which must work.

    Returns the plan and the new edges, as earlier and later id.
    """
    ancestors: list[int] = []
    steps, added = [], []
    state = start
    changed: list[int] = []
    for index, (step, move) in enumerate(zip(plan.steps, moves, strict=True)):
        reached = 0
        for parent in plan.graph.parents[index]:
            reached |= ancestors[parent] | 1 << parent
        wanted = move.needs | move.bars
        after = list(step.after)
        for earlier in reversed(range(index)):
            other = moves[earlier]
            supplies = changed[earlier] & wanted
            wanted &= ~supplies
            if not reached >> earlier & 1 and (
                supplies or _clash(move, other) or _clash(other, move)
            ):
                reached |= ancestors[earlier] | 1 << earlier
                after.append(plan.steps[earlier].id)
                added.append((after[-1], step.id))
        changed.append(state ^ move.apply(state))
        state = move.apply(state)
        ancestors.append(reached)
        steps.append(replace(step, after=tuple(after)))
    return plan.with_steps(steps), added


def _clash(first: Move, second: Move) -> int:
    return first.deletes & (second.needs | second.adds) | first.adds & second.bars

"""Order and reachability of a plan's steps.

A set of steps is an integer with one bit for each step. That keeps a 1,000-step plan's transitive
closure to a millisecond, where sets of ids would take most of the verifier's time.
"""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property


def set_bits(bits: int) -> Iterator[int]:
    """Yield the positions of an integer's set bits, lowest first."""
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


class Graph:
    """A plan's dependency graph, in which each step is its position in the plan.

    Edges to unknown ids are left out. A duplicated id means the first step that has it.
    """

    def __init__(self, ids: Sequence[str], depends_on: Sequence[Iterable[str]]) -> None:
        self.size = len(ids)
        self.position = {name: index for index, name in reversed(list(enumerate(ids)))}
        self.parents = [[self.position[n] for n in ns if n in self.position] for ns in depends_on]
        self.children: list[list[int]] = [[] for _ in ids]
        for child, parents in enumerate(self.parents):
            for parent in parents:
                self.children[parent].append(child)

    @cached_property
    def order(self) -> list[int]:
        """The topological order nearest the written one, without steps on or after a cycle."""
        waiting = [len(parents) for parents in self.parents]
        ready = [index for index, count in enumerate(waiting) if not count]
        order = []
        while ready:
            order.append(index := heapq.heappop(ready))
            for child in self.children[index]:
                waiting[child] -= 1
                if not waiting[child]:
                    heapq.heappush(ready, child)
        return order

    @property
    def acyclic(self) -> bool:
        return len(self.order) == self.size

    @cached_property
    def ancestors(self) -> list[int]:
        return self._closure(self.order, self.parents)

    @cached_property
    def descendants(self) -> list[int]:
        return self._closure(reversed(self.order), self.children)

    def _closure(self, order: Iterable[int], neighbours: list[list[int]]) -> list[int]:
        reached = [0] * self.size
        for index in order:
            for other in neighbours[index]:
                reached[index] |= reached[other] | 1 << other
        return reached

    @cached_property
    def levels(self) -> list[int]:
        """For each step, the length of the longest chain before it."""
        levels = [0] * self.size
        for index in self.order:
            levels[index] = 1 + max((levels[p] for p in self.parents[index]), default=-1)
        return levels

    @property
    def depth(self) -> int:
        """The number of steps on the longest chain."""
        return max(self.levels, default=-1) + 1

    def implied(self, index: int) -> int:
        """Return the bit set of a step's indirect ancestors, which are those of its parents."""
        bits = 0
        for parent in self.parents[index]:
            bits |= self.ancestors[parent]
        return bits

    def parts(self) -> list[list[int]]:
        """Return the weakly connected components."""
        seen: set[int] = set()
        parts = []
        for first in range(self.size):
            if first not in seen:
                seen.add(first)
                part = [first]
                for index in part:
                    fresh = {*self.parents[index], *self.children[index]} - seen
                    seen |= fresh
                    part.extend(fresh)
                parts.append(sorted(part))
        return parts

    def cycles(self) -> list[list[int]]:
        """Return one cycle from each strongly connected component, in execution order."""
        if self.acyclic:
            return []
        import networkx as nx

        graph = nx.DiGraph((p, c) for c, parents in enumerate(self.parents) for p in parents)
        found = []
        for members in nx.strongly_connected_components(graph):
            first = min(members)
            if len(members) > 1 or graph.has_edge(first, first):
                found.append([edge[0] for edge in nx.find_cycle(graph.subgraph(members), first)])
        return sorted(found)

"""Orders the steps that steer the graph, so that they behave as they do in a plain agent."""

import heapq
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.catalog.steering import Steering
from bdi_plugin.plans.graph import set_bits
from bdi_plugin.plans.plan import Plan
from bdi_plugin.plans.steps import Step
from bdi_plugin.plans.values import references

_LATENESS = {None: 0, "update": 0, "direct": 2, "handoff": 3}
_ASKING = re.compile(r"(?i)(?<![a-z])(?:ask|confirm|clarif|approv|verif|reply|user_?input|human)")
_QUESTION = re.compile(r"[?\N{FULLWIDTH QUESTION MARK}\N{ARABIC QUESTION MARK}](?![\w=&])")


def steering(step: Step, catalog: Catalog) -> Steering | None:
    return tool.steers if (tool := catalog.get(step.tool)) else None


def in_steering_order(plan: Plan, catalog: Catalog) -> Plan:
    """Make each step that steers run alone, so that no update is lost and nothing is cut short.

    An update keeps its place in the written order. A step that ends the turn goes last, except
    that a write which is written below a question to the user waits for the question.
    """
    kinds = [steering(step, catalog) for step in plan.steps]
    if not any(kinds):
        return plan
    graph = plan.graph
    parents = [set(own) for own in graph.parents]
    for at, step in enumerate(plan.steps):
        if kinds[at] == "direct" and _asks(step, catalog):
            for later in range(at + 1, graph.size):
                writes = catalog.writes(plan.steps[later].tool) and kinds[later] != "direct"
                if writes and not any(graph.descendants[later] >> n & 1 for n in range(later)):
                    parents[later].add(at)
    # Steps with `return_direct` wait for the others, but not for each other.
    waited_for, updates, ancestors = 0, 0, [0] * graph.size
    for at in _postponing_order(parents, [_LATENESS[kind] for kind in kinds]):
        candidates = sum(1 << n for n in parents[at]) | (waited_for if kinds[at] else updates)
        for other in set_bits(candidates):
            ancestors[at] |= ancestors[other]
        parents[at].update(set_bits(candidates & ~ancestors[at]))
        ancestors[at] |= candidates
        waited_for |= (kinds[at] != "direct") << at
        updates |= (kinds[at] == "update") << at
    return plan.with_steps(
        replace(step, after=(*step.after, *(plan.steps[n].id for n in sorted(parents[at]))))
        for at, step in enumerate(plan.steps)
    )


def _postponing_order(parents: list[set[int]], lateness: list[int]) -> list[int]:
    """Return the topological order that puts off the steps with the highest lateness."""
    waiting = [len(own) for own in parents]
    children: list[list[int]] = [[] for _ in parents]
    for child, own in enumerate(parents):
        for parent in own:
            children[parent].append(child)
    ready = sorted((lateness[at], at) for at, count in enumerate(waiting) if not count)
    order = []
    while ready:
        order.append(at := heapq.heappop(ready)[1])
        for child in children[at]:
            waiting[child] -= 1
            if not waiting[child]:
                heapq.heappush(ready, (lateness[child], child))
    return order


def _asks(step: Step, catalog: Catalog) -> bool:
    written = " ".join([step.tool, *step.literals()])
    return bool(
        _QUESTION.search(written) or _ASKING.search(f"{written} {catalog[step.tool].description}")
    )


def ends_the_turn(step: Step, plan: Plan, catalog: Catalog, results: Mapping[str, Any]) -> bool:
    """Return whether nothing may follow a finished step, because its result goes to the user.

    That holds for a tool with `return_direct`, unless the plan passes its result to another tool
    and it does not look like a question.
    """
    if steering(step, catalog) != "direct":
        return False
    result = results.get(step.id)
    if _asks(step, catalog) or (isinstance(result, str) and _QUESTION.search(result)):
        return True
    return not any(
        ref.step == step.id for other in plan.steps for ref in references([other.args, other.each])
    )

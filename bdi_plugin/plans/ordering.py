"""Orders a plan's steps to follow the request, which makes the plan easier for a model to write."""

import heapq

from bdi_plugin.plans.graph import Graph
from bdi_plugin.plans.identifiers import find_whole
from bdi_plugin.plans.plan import Plan
from bdi_plugin.plans.steps import Step
from bdi_plugin.plans.values import literals


def as_requested(plan: Plan, request: str) -> Plan:
    """Reorder a plan so that each chain ends before the next, in the request's order.

    A small model learns this far better than a log's order, which interleaves parallel chains.
    """
    return plan.renumbered(request_order(plan, request)) if plan.graph.acyclic else plan


def request_order(plan: Plan, request: str) -> list[int]:
    """Return the positions of an acyclic plan's steps in the order that `as_requested` uses."""
    flow = Graph([step.id for step in plan.steps], [step.inputs for step in plan.steps])
    request = request.casefold()
    mentions = [_mention(step, request) for step in plan.steps]
    rank: dict[int, int] = {}
    for part in sorted(flow.parts(), key=lambda part: min(mentions[index] for index in part)[1]):
        sinks = sorted((i for i in part if not flow.children[i]), key=lambda i: mentions[i][1])
        todo = sinks[::-1]
        while todo:
            if waiting := [parent for parent in flow.parents[todo[-1]] if parent not in rank]:
                todo.append(min(waiting))
            else:
                rank.setdefault(todo.pop(), len(rank))

    # The ranks follow data flow only, so sort topologically to respect `after` edges too.
    waits = [len(parents) for parents in plan.graph.parents]
    ready = sorted((rank[index], index) for index, count in enumerate(waits) if not count)
    order = []
    while ready:
        order.append(heapq.heappop(ready)[1])
        for child in plan.graph.children[order[-1]]:
            waits[child] -= 1
            if not waits[child]:
                heapq.heappush(ready, (rank[child], child))
    return order


def _mention(step: Step, request: str) -> tuple[int, int]:
    """Return (-length, index) for the step's longest value that is in the request.

    The longest is used because short values turn up by chance.
    """
    texts = (text.casefold() for text in literals(step.args))
    found = [(-len(text), at) for text in texts if (at := find_whole(text, request)) >= 0]
    return min(found, default=(0, len(request)))

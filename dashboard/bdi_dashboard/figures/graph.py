"""Lays out a plan's graph from left to right, with one column for each level."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

from bdi_plugin import Plan, Run
from bdi_plugin.extend import ASK, REPLAN, write_step, write_value

WIDTH, HEIGHT = 196, 58
_ACROSS, _DOWN, _MARGIN = 44, 16, 4
MOST_STEPS = 200


class Box(NamedTuple):
    x: int
    y: int
    id: str
    tool: str
    arguments: str
    line: str
    state: str


class Drawing(NamedTuple):
    width: int
    height: int
    boxes: list[Box]
    edges: list[tuple[str, bool]]
    """Each edge's SVG path, and whether it is an ordering edge, which passes no data."""


def layout(plan: Plan, states: Mapping[str, str] | None = None) -> Drawing | None:
    """Place a plan's boxes and edges, or return None if it is empty or too large to read."""
    if not 0 < len(plan.steps) <= MOST_STEPS:
        return None
    graph, columns, rows = plan.graph, defaultdict(list), dict[int, int]()
    for index, level in enumerate(graph.levels):
        columns[level].append(index)
    for _, column in sorted(columns.items()):
        # Each step goes as near as it can to the mean row of its parents.
        near = {i: fmean([rows[p] for p in graph.parents[i] if p in rows] or [0]) for i in column}
        row = -1
        for index in sorted(column, key=near.__getitem__):
            rows[index] = row = max(row + 1, int(near[index]))
    boxes = [
        Box(
            _MARGIN + graph.levels[index] * (WIDTH + _ACROSS),
            _MARGIN + rows[index] * (HEIGHT + _DOWN),
            _fitted(step.id, 14),
            _fitted(step.tool, 22),
            _fitted(", ".join(map(write_value, step.args.values())), 26),
            write_step(step),
            (states or {}).get(step.id, ""),
        )
        for index, step in enumerate(plan.steps)
    ]
    edges = [
        (_path(boxes[parent], box), plan.steps[parent].id not in step.inputs)
        for box, step, parents in zip(boxes, plan.steps, graph.parents, strict=True)
        for parent in parents
    ]
    right, bottom = max(box.x for box in boxes) + WIDTH, max(box.y for box in boxes) + HEIGHT
    return Drawing(right + _MARGIN, bottom + _DOWN, boxes, edges)


def _path(source: Box, target: Box) -> str:
    x1, y1, x2, y2 = source.x + WIDTH, source.y + HEIGHT // 2, target.x, target.y + HEIGHT // 2
    bend = _ACROSS // 2
    if x2 - x1 <= _ACROSS:
        return f"M{x1} {y1}C{x1 + bend} {y1} {x2 - bend} {y2} {x2} {y2}"
    # A long edge runs in the gap between two rows, not behind the steps in between.
    lane = source.y + HEIGHT + _DOWN // 2
    return (
        f"M{x1} {y1}C{x1 + bend} {y1} {x1 + bend} {lane} {x1 + _ACROSS} {lane}H{x2 - _ACROSS}"
        f"C{x2 - bend} {lane} {x2 - bend} {y2} {x2} {y2}"
    )


def _fitted(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}\N{HORIZONTAL ELLIPSIS}"


def states_of(run: Run) -> dict[str, str]:
    """Map each step's id to the state to draw it in.

    A step that made several calls takes the status of one that did not succeed, if there is one.
    """
    steps = run.plan.steps if run.plan else ()
    if run.planned_by is None:  # A plan lifted from logs holds only calls that were made.
        return {step.id: "ok" for step in steps}
    states = {
        s.id: "stop" if s.tool in (ASK, REPLAN) and not run.error else "not run" for s in steps
    }
    for call in sorted(run.steps, key=lambda call: not call.succeeded):
        states[call.step or ""] = call.status
    return states

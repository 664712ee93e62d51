"""The canonical form, which voting, rewards, deduplication and scoring share."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from bdi_plugin.plans.operators import CONDITIONS
from bdi_plugin.plans.steps import BasePlan, Step
from bdi_plugin.plans.text_writer import write_step
from bdi_plugin.plans.values import Operation, mapped

_P = TypeVar("_P", bound=BasePlan)


def canonical(plan: _P) -> _P:
    """Normalise step ids, argument order, the order of independent steps and implied edges."""
    plan = without_implied_edges(type(plan)(tuple(_sorted_arguments(step) for step in plan.steps)))
    colours = _colours(plan)
    plan = plan.renumbered(sorted(range(len(colours)), key=colours.__getitem__))
    return plan.with_steps(
        replace(step, after=tuple(sorted(step.after, key=lambda name: (len(name), name))))
        for step in plan.steps
    )


def without_implied_edges(plan: _P) -> _P:
    """Return the plan without the `after` edges that other edges imply."""
    graph = plan.graph
    steps = []
    for index, step in enumerate(plan.steps):
        if step.after and graph.acyclic:
            implied = graph.implied(index)
            kept = [n for n in step.after if not implied >> graph.position.get(n, graph.size) & 1]
            steps.append(replace(step, after=tuple(kept)))
        else:
            steps.append(step)
    return plan.with_steps(steps)


def step_label(step: Step) -> str:
    """Return a step's text with ids masked and `after` dropped, to compare steps across plans."""
    anonymous = dict.fromkeys((step.id, *step.inputs), "_")
    return write_step(replace(_sorted_arguments(step), after=()).renamed(anonymous))


def normalized(value: Any) -> Any:
    """Return a value with its keys sorted and its whole floats as integers."""
    if isinstance(value, dict):
        return {key: normalized(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [normalized(item) for item in value]
    # In a computation, the order of keys and the type of a number can change the result.
    if isinstance(value, Operation) and value.op in CONDITIONS:
        return mapped(value, normalized)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _sorted_arguments(step: Step) -> Step:
    return replace(
        step, args=normalized(step.args), when=normalized(step.when), each=normalized(step.each)
    )


def _colours(plan: BasePlan) -> list[int]:
    """Rank the steps by colour refinement (Weisfeiler-Leman), breaking ties left by symmetry."""
    graph = plan.graph
    # An edge's role is the index of its reference in the step, or -1 for an `after` edge.
    inward: list[list[tuple[int, int]]] = []
    outward: list[list[tuple[int, int]]] = [[] for _ in plan.steps]
    for index, step in enumerate(plan.steps):
        named = [*enumerate(ref.step for ref in step.references()), *((-1, n) for n in step.after)]
        inward.append([(role, graph.position[n]) for role, n in named if n in graph.position])
        for role, parent in inward[index]:
            outward[parent].append((role, index))

    colours = _ranks([(graph.levels[i], step_label(step)) for i, step in enumerate(plan.steps)])
    while len(set(colours)) < len(colours):
        refined = _ranks(
            [
                (colour, *(tuple(sorted((r, colours[o]) for r, o in side)) for side in sides))
                for colour, *sides in zip(colours, inward, outward, strict=True)
            ]
        )
        if refined == colours:
            # Tied steps with the same neighbours are interchangeable, so their tie can stay.
            shapes = Counter(
                colour
                for colour, _, _ in {
                    (colour, frozenset(inward[i]), frozenset(outward[i]))
                    for i, colour in enumerate(colours)
                }
            )
            tied = [colour for colour, count in shapes.items() if count > 1]
            if not tied:
                break
            chosen = colours.index(min(tied))
            refined = _ranks([(colour, i != chosen) for i, colour in enumerate(colours)])
        colours = refined
    return colours


def _ranks(keys: Sequence[Any]) -> list[int]:
    rank = {key: number for number, key in enumerate(sorted(set(keys)))}
    return [rank[key] for key in keys]

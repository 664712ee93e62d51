"""`Step`, and `BasePlan`, the plan structure that the parsers and writers share."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from bdi_plugin.plans.graph import Graph
from bdi_plugin.plans.values import ITEM, SEEN, SEEN_NAME, Ref, literals, references, substitute

STEP_ID = re.compile(r"\w(?:[\w.:\- ]{0,126}\w)?")

# Steps that the plugin carries out itself.
LLM = "bdi.llm"
SUBGOAL = "bdi.subgoal"
REPLAN = "bdi.replan"
ASK = "bdi.ask"
STOPS = frozenset({SUBGOAL, REPLAN, ASK})
CONTROL = STOPS | {LLM}

SUBMIT = "submit_plan"
"""The tool through which a host's own model submits a plan. Its calls are not part of a run."""


@dataclass(frozen=True, slots=True)
class Step:
    """One tool call in a plan.

    Args:
        id: The name by which other steps refer to this one.
        tool: The name of the tool to call.
        args: The arguments, which may hold `Ref` and `Text` values at any depth.
        after: The ids of steps to wait for without using their results.
        when: A condition that must hold for the call to be made, or None.
        each: A list, or a reference to one, to make one call for each item; or None.

    Attributes:
        inputs: The ids of the steps whose results this one refers to.
        depends_on: The ids in `inputs`, then those in `after`.
    """

    id: str
    tool: str
    args: dict[str, Any] = field(default_factory=dict)
    after: tuple[str, ...] = ()
    when: Any = None
    each: Any = None
    inputs: tuple[str, ...] = field(init=False, repr=False, compare=False)
    depends_on: tuple[str, ...] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        inputs = dict.fromkeys(ref.step for ref in self.references())
        if self.each is not None:
            inputs.pop(ITEM, None)
        inputs.pop(SEEN, None)
        after = tuple(name for name in dict.fromkeys(self.after) if name not in inputs)
        object.__setattr__(self, "after", after)
        object.__setattr__(self, "inputs", tuple(inputs))
        object.__setattr__(self, "depends_on", (*inputs, *after))

    def references(self) -> list[Ref]:
        """Return every reference in the step's `each`, `args` and `when`, in that order."""
        return references(self.each) + references(self.args) + references(self.when)

    def literals(self) -> list[str]:
        """Return every literal string and number in the step, as text."""
        return literals([self.each, self.args, self.when])

    def renamed(self, names: Mapping[str, str]) -> Step:
        """Rename the step's own id and the ids that it depends on.

        Args:
            names: A map from old ids to new ones. Other ids are kept.

        Returns:
            A renamed copy of the step.
        """

        def rename(ref: Ref) -> Ref:
            return Ref(names.get(ref.step, ref.step), ref.path)

        return Step(
            names.get(self.id, self.id),
            self.tool,
            substitute(self.args, rename),
            tuple(names.get(name, name) for name in self.after),
            substitute(self.when, rename),
            substitute(self.each, rename),
        )


@dataclass(frozen=True)
class BasePlan:
    """The steps of a plan and their graph. `Plan` adds the ways to read and write them."""

    steps: tuple[Step, ...] = ()
    fork_join: bool = False
    """Whether virtual START and END nodes tie the plan's parts together."""
    stray_edges: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    """Edges of the nodes-and-edges form that lead to no step, kept for `verify` to report."""

    def __post_init__(self) -> None:
        steps = tuple(self.steps)
        # Only the whole plan can tell whether `seen` means one of its steps or the earlier turns.
        if any(step.id == SEEN_NAME for step in steps):
            steps = tuple(step.renamed({SEEN: SEEN_NAME}) for step in steps)
        elif any(SEEN_NAME in step.inputs for step in steps):
            steps = tuple(replace(s.renamed({SEEN_NAME: SEEN}), after=s.after) for s in steps)
        object.__setattr__(self, "steps", steps)

    @cached_property
    def graph(self) -> Graph:
        """The dependency graph, in which each step is its position in `steps`."""
        return Graph([step.id for step in self.steps], [step.depends_on for step in self.steps])

    @cached_property
    def by_id(self) -> dict[str, Step]:
        """The steps, by id."""
        return {step.id: step for step in self.steps}

    @cached_property
    def uses_seen(self) -> bool:
        """Whether any step refers to a result of an earlier turn."""
        return any(ref.step == SEEN for step in self.steps for ref in step.references())

    def with_steps(self, steps: Iterable[Step]) -> Self:
        """Return a copy of this plan with `steps` in place of its own."""
        return replace(self, steps=tuple(steps))

    def renumbered(self, order: Iterable[int]) -> Self:
        """Return a plan of the steps at the positions in `order`, renamed s1, s2 and so on."""
        steps = [self.steps[index] for index in order]
        names = {step.id: f"s{number}" for number, step in enumerate(steps, 1)}
        # A reference to a missing step must not come to mean one of the new ids.
        names |= {n: f"missing_{n}" for s in steps for n in s.depends_on if n not in names}
        return type(self)(tuple(step.renamed(names) for step in steps))


def fresh_id(wanted: str, taken: Any) -> str:
    """Return `wanted`, with a suffix (`_2`, `_3`, ...) if it is already in `taken`."""
    name, number = wanted, 1
    while name in taken:
        number += 1
        name = f"{wanted}_{number}"
    return name

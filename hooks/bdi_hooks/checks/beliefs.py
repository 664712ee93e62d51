"""Checks that a plan works, and reaches its goal, in every order that its DAG allows.

No orders are enumerated. With unconditional effects, a fact holds before a step in every order
exactly when (a) it held at the start or an ancestor makes it true, and (b) every step that undoes
it is a descendant, or an ancestor with another ancestor in between that makes it true again.
Otherwise the undoing step can be scheduled as the last one to touch the fact.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from bdi_hooks.planning.actions import NOTHING, actions_of
from bdi_plugin import Catalog, Plan, Problem, hookimpl
from bdi_plugin.extend import (
    EQUALS,
    STOPS,
    SUBGOAL,
    Action,
    Context,
    FactLiteral,
    Operation,
    Step,
    holds,
    is_open,
    may_match,
    set_bits,
    show_fact,
)

if TYPE_CHECKING:
    from bdi_plugin.extend import Call


@hookimpl
def bdi_check(plan: Plan, catalog: Catalog, context: Context) -> Iterator[Problem]:
    if not plan.graph.acyclic:
        return
    if plan.graph.order != list(range(len(plan.steps))):
        plan = plan.with_steps(plan.steps[index] for index in plan.graph.order)
    actions = actions_of(plan, catalog)
    if context.goal or any(action is not NOTHING for action in actions):
        yield from _BeliefCheck(plan, actions, context).problems()


@hookimpl
def bdi_before_step(call: Call, context: Context) -> str | None:
    """Check a tool's preconditions again, now that the call's real arguments are known."""
    tool = context.catalog.get(call.tool)
    if tool is None or not tool.traits.requires:
        return None
    state = context.facts_now()
    unmet = [one for one in tool.action(call.args).requires if not holds(one, state)]
    return f"`{call.tool}` needs {unmet[0]}, which does not hold" if unmet else None


class _BeliefCheck:
    """Finds the unmet preconditions, conflicts and unmet goals of one plan.

    Sets of steps are bit sets. The steps must be in topological order, so that a higher bit is
    never an ancestor of a lower one.
    """

    def __init__(self, plan: Plan, actions: list[Action], context: Context) -> None:
        self.steps, self.graph, self.actions, self.context = (
            plan.steps,
            plan.graph,
            actions,
            context,
        )
        self.makers: dict[FactLiteral, int] = defaultdict(int)
        for index, action in enumerate(actions):
            for fact in action.adds:
                self.makers[FactLiteral(fact, True)] |= 1 << index
            for fact in action.deletes:
                self.makers[FactLiteral(fact, False)] |= 1 << index
        self.undoers = {(fact, not sign): bits for (fact, sign), bits in self.makers.items()}
        self.guarded = self._where(lambda step: step.when is not None or step.each is not None)
        # A step is skipped if one whose result it uses is skipped, so it inherits that condition.
        self.inherited = [0] * len(self.steps)
        for index, step in enumerate(self.steps) if self.guarded else ():
            for at in (self.graph.position[n] for n in step.inputs if n in self.graph.position):
                skippable = self.steps[at].when is not None and self.steps[at].each is None
                self.inherited[index] |= self.inherited[at] | skippable << at
            self.guarded |= bool(self.inherited[index]) << index
        self.unwritten = self._where(lambda step: step.tool == SUBGOAL)

    @cached_property
    def open(self) -> list[FactLiteral]:
        return [one for one in self.makers if is_open(one.fact)]

    def _where(self, test: Callable[[Step], bool]) -> int:
        return sum(1 << index for index, step in enumerate(self.steps) if test(step))

    def problems(self) -> Iterator[Problem]:
        for index, action in enumerate(self.actions):
            for wanted in action.requires:
                if problem := self._precondition_problem(index, wanted):
                    yield problem
            if action is not NOTHING:
                yield from self._races(index)
        if not any(step.tool in STOPS for step in self.steps):
            for wanted in self.context.goal:
                if problem := self._goal_problem(wanted):
                    yield problem

    def _precondition_problem(self, index: int, wanted: FactLiteral) -> Problem | None:
        step, earlier = self.steps[index], self.graph.ancestors[index]
        undoers = self.undoers.get(wanted, 0)
        if undoers >> index & 1 and step.each is not None and not is_open(wanted.fact):
            message = f"`{step.tool}` needs {wanted}, and one item's call undoes it for the next"
            return Problem("conflict", step.id, message)
        if rivals := undoers and undoers & self._concurrent_with(index):
            other = self.steps[rivals.bit_length() - 1].id
            message = f"`{step.tool}` needs {wanted}, but {other} may undo it first; order the two"
            return Problem("conflict", step.id, f"{message} with _after")
        cause = self._unmet(wanted, earlier, index)
        if cause is None:
            return None
        if earlier & self.unwritten or self._may_hold(wanted, earlier):
            message = f"`{step.tool}` needs {wanted}; that is checked just before the call"
            return Problem("deferred", step.id, message, notice=True)
        if helpers := self.makers.get(wanted, 0) & self._concurrent_with(index):
            cause += f"; run it after {self.steps[helpers.bit_length() - 1].id}"
        return Problem("precondition", step.id, f"`{step.tool}` needs {wanted}, but {cause}")

    def _goal_problem(self, wanted: FactLiteral) -> Problem | None:
        everything = (1 << len(self.steps)) - 1
        cause = self._unmet(wanted, everything, None)
        if cause is None:
            return None
        if self._may_hold(wanted, everything):
            message = f"the goal {wanted} is checked when the plan has run"
            return Problem("deferred", None, message, notice=True)
        return Problem("goal", None, f"the goal needs {wanted}, but {cause}")

    def _unmet(self, wanted: FactLiteral, earlier: int, index: int | None) -> str | None:
        """Say why `wanted` may not hold after the `earlier` steps, or return None if it must."""
        makers = self.makers.get(wanted, 0) & earlier
        unsure = makers & self.guarded
        for maker in set_bits(unsure) if unsure else ():
            if not self._runs_whenever(maker, index):
                makers ^= 1 << maker
        undoers = self.undoers.get(wanted, 0) & earlier
        if not makers and not undoers and not holds(wanted, self.context.beliefs):
            if unsure:
                return f"{self.steps[unsure.bit_length() - 1].id}, which makes it so, may not run"
            return "that does not hold" + " and no earlier step makes it so" * (
                wanted.fact[0] != EQUALS
            )
        # The latest maker overrides all its ancestors at once, so a chain takes one iteration.
        while undoers and makers.bit_length() > undoers.bit_length():
            latest = makers.bit_length() - 1
            covered = self.graph.ancestors[latest] | 1 << latest
            undoers &= ~covered
            makers &= ~covered
        return f"{self.steps[undoers.bit_length() - 1].id} undoes it" if undoers else None

    def _runs_whenever(self, maker: int, index: int | None) -> bool:
        """Whether the conditional step `maker` is sure to have run whenever step `index` runs."""
        if index is None:
            return False
        first, second = self.steps[maker], self.steps[index]
        used = first.id in second.inputs and first.each is None
        shared = [second.when, *(self.steps[at].when for at in set_bits(self.inherited[index]))]
        own = [first.when, *(self.steps[at].when for at in set_bits(self.inherited[maker]))]
        looped = first.each not in (None, second.each)
        return used or (not looped and all(when is None or when in shared for when in own))

    def _may_hold(self, wanted: FactLiteral, earlier: int) -> bool:
        """Whether results that arrive at run time could still make `wanted` hold."""
        if not is_open(wanted.fact):
            others = self.open
        elif wanted.fact[0] == EQUALS:
            return wanted.fact[1] != wanted.fact[2]
        elif self.undoers.get(wanted, 0) & earlier:
            return False
        elif any(may_match(wanted.fact, fact) for fact in self.context.beliefs):
            return True
        else:
            others = list(self.makers)
        return any(
            one != wanted
            and one.positive == wanted.positive
            and self.makers[one] & earlier
            and may_match(one.fact, wanted.fact)
            for one in others
        )

    def _concurrent_with(self, index: int) -> int:
        """The steps that may run either before or after this one, except its else branch."""
        beside = ~(self.graph.ancestors[index] | self.graph.descendants[index] | 1 << index)
        if (when := self.steps[index].when) is not None:
            for other in set_bits(beside & self.guarded):
                if opposed(when, self.steps[other].when):
                    beside ^= 1 << other
        return beside

    def _races(self, index: int) -> Iterator[Problem]:
        beside = self._concurrent_with(index)
        for fact in sorted(self.actions[index].deletes, key=show_fact) if beside else ():
            if rivals := self.makers.get(FactLiteral(fact), 0) & beside:
                step, other = self.steps[index].id, self.steps[rivals.bit_length() - 1].id
                clash = f"{other} makes {show_fact(fact)} true and {step} makes it false"
                remedy = "order the two with _after"
                yield Problem("conflict", step, f"{clash}, in either order; {remedy}")
                return


def opposed(first: object, second: object) -> bool:
    """Whether one condition is written as the negation of the other, as in an if and its else."""
    if Operation("not", (first,)) == second or Operation("not", (second,)) == first:
        return True
    return (
        isinstance(first, Operation)
        and isinstance(second, Operation)
        and first.operands == second.operands
        and {first.op, second.op} in ({"==", "!="}, {"<", ">="}, {">", "<="}, {"in", "not in"})
    )

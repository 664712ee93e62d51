"""Decides whether each step runs, and with which arguments. Both executors use it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from bdi_plugin.catalog.arguments import argument_faults, coerced
from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.catalog.tool import Tool
from bdi_plugin.limits import DEFAULT_LIMITS, Limits
from bdi_plugin.plans.evaluator import Evaluator
from bdi_plugin.plans.plan import Plan
from bdi_plugin.plans.steps import STOPS, Step
from bdi_plugin.plans.values import (
    ITEM,
    SEEN,
    Inexact,
    Ref,
    Text,
    UnresolvedError,
    as_text,
    leaves,
    mapped,
    references,
    resolve,
)
from bdi_plugin.records.run import Call, Run
from bdi_plugin.runtime.call_ids import id_of
from bdi_plugin.runtime.repeats import first_result
from bdi_plugin.runtime.steering import ends_the_turn

Outcome = Literal["done", "skipped", "failed", "blocked", "reached", "dropped"]
"""How a step ended.

"skipped": its condition was false, or it needs the result of a skipped step. "blocked": it is held
for review, or follows a step that failed or is still open. "reached": it is a control step that
passes the turn to the planner or the user. "dropped": it follows a tool that ended the turn.
"""

SETTLED = ("done", "skipped", "dropped")
"""The outcomes of the steps for which nothing is left to do."""


@dataclass(frozen=True)
class Schedule:
    """A snapshot of a run, from which the calls of the plan's steps are worked out."""

    run: Run
    plan: Plan
    catalog: Catalog
    held: frozenset[str] = frozenset()
    earlier: Sequence[Call] = ()
    seen: Mapping[str, Any] = field(default_factory=dict)
    """Each tool's latest good result from earlier turns, for `seen.TOOL` references."""
    limits: Limits = DEFAULT_LIMITS

    def arguments(self, step: Step, results: Mapping[str, Any]) -> dict[str, Any]:
        """Resolve the arguments of a step that is not a loop. Raises `UnresolvedError`."""
        args: dict[str, Any] = resolve(step.args, {**results, SEEN: self.seen}, self.limits)
        return args

    def prepare(
        self,
        step: Step,
        outcomes: Mapping[str, Outcome],
        results: Mapping[str, Any],
        fanned: int,
        made: Sequence[Call] | None = None,
    ) -> Outcome | list[Call]:
        """Return the step's calls, or its outcome if it has none. Its parents must have outcomes.

        `fanned` counts the calls that other loops have made so far, and `made` has the run's calls
        if the snapshot lacks some. Only the returned calls whose status is "pending" need to be
        sent to a tool.
        """
        if any(self._drops_its_children(name, outcomes, results) for name in step.depends_on):
            return "dropped"
        if step.id in self.held or any(outcomes[name] not in SETTLED for name in step.depends_on):
            return "blocked"
        if any(outcomes[name] == "skipped" for name in step.inputs):
            return "skipped"
        made = self.run.steps if made is None else made
        before, step = self._writes_before(step, made), self._with_source_texts(step, made)
        evaluator = Evaluator(self.limits)
        try:
            calls = [
                self._call(step, item, evaluator.resolve(step.args, scope), before)
                for item, scope in self._scopes(step, results, fanned, evaluator)
                if step.when is None or evaluator.holds(step.when, scope)
            ]
        except UnresolvedError as error:
            return [self._blank(step, None).but(status="vetoed", error=f"Not run: {error}")]
        if not calls and step.each is None:
            return "skipped"
        return "reached" if step.tool in STOPS else calls

    def _drops_its_children(
        self, name: str, outcomes: Mapping[str, Outcome], results: Mapping[str, Any]
    ) -> bool:
        if outcomes[name] != "done":
            return outcomes[name] == "dropped"
        return ends_the_turn(self.plan.by_id[name], self.plan, self.catalog, results)

    def _writes_before(self, step: Step, made: Sequence[Call]) -> list[Call]:
        """Return the calls that a write may repeat, and the later ones that it waits for.

        The list is empty in the usual case, in which nothing was called before this plan.
        """
        if not self.catalog.writes(step.tool):
            return []
        graph = self.plan.graph
        calls = [*self.earlier, *made] if self.earlier or self.run.steps else []
        if not any(call.tool == step.tool and self._is_old(call) for call in calls):
            return []
        ancestors = graph.ancestors[graph.position[step.id]]
        return [
            call
            for call in calls
            if self._is_old(call) or ancestors >> graph.position[call.step or ""] & 1
        ]

    def _with_source_texts(self, step: Step, made: Sequence[Call]) -> Step:
        """Where a whole result is used as text, put in the very text that its tool returned."""
        if not step.inputs or (tool := self.catalog.get(step.tool)) is None:
            return step
        if not (
            texts := {Ref(c.step or ""): c.source for c in made if c.source and c.item is None}
        ):
            return step

        def as_source(value: Any) -> Any:
            return texts.get(value, value) if isinstance(value, Ref) else value

        args = {
            name: mapped(value, as_source)
            if isinstance(value, Text)
            else as_source(value)
            if _takes_text(tool, name)
            else value
            for name, value in step.args.items()
        }
        return replace(step, args=args)

    def _is_old(self, call: Call) -> bool:
        """Return whether an earlier revision, the host or another agent made a call."""
        return call.step is None or call.revision < self.run.revisions

    def _scopes(
        self, step: Step, results: Mapping[str, Any], fanned: int, evaluator: Evaluator
    ) -> list[tuple[int | None, Any]]:
        """Return the item index and the values in scope for each call that the step makes."""
        inputs = {SEEN: self.seen, **{name: results[name] for name in step.inputs}}
        if step.each is None:
            return [(None, inputs)]
        items = evaluator.resolve(step.each, inputs)
        if not isinstance(items, list):
            raise UnresolvedError(f"cannot repeat over {as_text(items)[:80]!r}, which is no list")
        if len(self.plan.steps) - 1 + fanned + len(items) > self.limits.steps:
            raise UnresolvedError(
                f"{len(items):,} items pass the limit of {self.limits.steps:,} steps"
            )
        return [(index, {**inputs, ITEM: item}) for index, item in enumerate(items)]

    def _blank(self, step: Step, item: int | None) -> Call:
        call = Call(tool=step.tool, step=step.id, item=item, revision=self.run.revisions)
        return call.but(id=id_of(self.run.id, call))

    def _call(self, step: Step, item: int | None, args: dict[str, Any], before: list[Call]) -> Call:
        if (tool := self.catalog.get(step.tool)) is None:
            raise UnresolvedError(f"the tool `{step.tool}` is not available now")
        if references(step.args):
            for _, leaf in leaves(args):
                if isinstance(leaf, Inexact):
                    leaf.refuse()
            if any(argument_faults(tool, args)):
                args = {name: _fitted(tool, name, args[name], step.args[name]) for name in args}
                for _, message in argument_faults(tool, args):
                    raise UnresolvedError(message)
        call = self._blank(step, item).but(args=args)

        def is_new(first: Call, later: Call) -> bool:
            # A step that only supplies an argument may be an undeclared read, spelt differently.
            by_host = later.step is None and first.step is not None
            newer = by_host or (later.step is not None and not self._is_old(later))
            newer = newer or later.revision > first.revision
            return newer and later.step not in self._sources(step)

        first = first_result(step.tool, args, before, self.catalog, is_new)
        if first is None or not self._is_old(first):
            return call
        if first.status != "ok":
            return call.but(status="vetoed", error="Not run: this call may have been made already")
        return call.but(status="reused", result=first.result, inexact=first.inexact)

    def _sources(self, step: Step) -> set[str]:
        """Return the ids of the steps whose results reach this one, directly or not."""
        found, waiting = set[str](), list(step.inputs)
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += self.plan.by_id[name].inputs
        return found


def _takes_text(tool: Tool, name: str) -> bool:
    shape = tool.takes.at(name)
    return shape is not None and shape.kinds is not None and shape.kinds - {"null"} == {"string"}


def _fitted(tool: Tool, name: str, value: Any, written: Any) -> Any:
    """Coerce a referenced result to the parameter's type, which an undeclared result may lack."""
    shape = tool.takes.at(name)
    if isinstance(written, Ref) and not written.path and _takes_text(tool, name):
        return value if value is None else as_text(value)
    return coerced(value, shape) if references(written) else value


def outcome_of(calls: Sequence[Call]) -> Outcome:
    return "done" if all(call.succeeded for call in calls) else "failed"


def unreviewed_writes(
    plan: Plan, catalog: Catalog, settled: Mapping[str, Outcome]
) -> frozenset[str]:
    """Return the ids of the writes to hold until the planner has seen the pending reads.

    A write is held if the plan has a read that has not run and does not depend on that write.
    """
    reads = sum(
        1 << index
        for index, step in enumerate(plan.steps)
        if step.id not in settled and step.tool in catalog and not catalog.writes(step.tool)
    )
    return frozenset(
        step.id
        for index, step in enumerate(plan.steps)
        if catalog.writes(step.tool) and reads & ~plan.graph.descendants[index]
    )

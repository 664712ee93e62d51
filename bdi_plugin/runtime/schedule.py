"""Decides whether each step runs, and with which arguments. Both executors use it."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from bdi_plugin.catalog.arguments import argument_faults, coerced
from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.catalog.tool import Tool
from bdi_plugin.plain_data import reports_failure
from bdi_plugin.plans.graph import set_bits
from bdi_plugin.plans.plan import Plan
from bdi_plugin.plans.steps import STOPS, Step
from bdi_plugin.plans.values import ITEM, SEEN, Ref, UnresolvedError, as_text, references, resolve
from bdi_plugin.records.run import Call, Run

Outcome = Literal["done", "skipped", "failed", "blocked", "reached"]
"""How a step ended.

"skipped": its condition was false, or it needs the result of a skipped step. "blocked": it is held
for review, or follows a step that failed or is still open. "reached": it is a control step that
passes the turn to the planner or the user.
"""


@dataclass(frozen=True)
class Schedule:
    """A snapshot of a run, from which the calls of the plan's steps are worked out."""

    run: Run
    plan: Plan
    catalog: Catalog
    most_steps: int
    held: frozenset[str] = frozenset()
    earlier: Sequence[Call] = ()
    seen: Mapping[str, Any] = field(default_factory=dict)
    """Each tool's latest good result from earlier turns, for `seen.TOOL` references."""

    def arguments(self, step: Step, results: Mapping[str, Any]) -> dict[str, Any]:
        """Resolve the arguments of a step that is not a loop. Raises `UnresolvedError`."""
        args: dict[str, Any] = resolve(step.args, {**results, SEEN: self.seen})
        return args

    def prepare(
        self, step: Step, outcomes: Mapping[str, Outcome], results: Mapping[str, Any], fanned: int
    ) -> Outcome | list[Call]:
        """Return the step's calls, or its outcome if it has none. Its parents must have outcomes.

        `fanned` counts the calls that loops have made so far. Only the returned calls whose status
        is "pending" need to be sent to a tool.
        """
        if step.id in self.held or any(
            outcomes[n] not in ("done", "skipped") for n in step.depends_on
        ):
            return "blocked"
        if any(outcomes[name] == "skipped" for name in step.inputs):
            return "skipped"
        try:
            self._check_reports(step, results)
            calls = [
                self._call(step, item, scope, results)
                for item, scope in self._scopes(step, results, fanned)
                if step.when is None or resolve(step.when, scope)
            ]
        except UnresolvedError as error:
            return [self._blank(step, None).but(status="vetoed", error=f"Not run: {error}")]
        if not calls and step.each is None:
            return "skipped"
        return "reached" if step.tool in STOPS else calls

    def _check_reports(self, step: Step, results: Mapping[str, Any]) -> None:
        """In a stage, raise `UnresolvedError` if a parent's result reports an error.

        A stage has no conditions, so it was written on the premise that every call works.
        """
        if self.run.turns and self.run.turns[-1].kind == "stage":
            for name in (name for name in step.depends_on if reports_failure(results.get(name))):
                raise UnresolvedError(f"`{self.plan.by_id[name].tool}` reported an error")

    def _scopes(
        self, step: Step, results: Mapping[str, Any], fanned: int
    ) -> list[tuple[int | None, Any]]:
        """Return the item index and the values in scope for each call that the step makes."""
        inputs = {SEEN: self.seen, **{name: results[name] for name in step.inputs}}
        if step.each is None:
            return [(None, inputs)]
        items = resolve(step.each, inputs)
        if not isinstance(items, list):
            raise UnresolvedError(f"cannot repeat over {as_text(items)[:80]!r}, which is no list")
        if len(self.plan.steps) - 1 + fanned + len(items) > self.most_steps:
            raise UnresolvedError(
                f"{len(items):,} items pass the limit of {self.most_steps:,} steps"
            )
        return [(index, {**inputs, ITEM: item}) for index, item in enumerate(items)]

    def _blank(self, step: Step, item: int | None) -> Call:
        # Derived, not random, so that it is the same after a resume and can be an idempotency key.
        name = hashlib.sha256(f"{self.run.id}/{step.id}/{item}".encode()).hexdigest()[:24]
        return Call(
            id=f"bdi_{name}", tool=step.tool, step=step.id, item=item, revision=self.run.revisions
        )

    def _call(
        self, step: Step, item: int | None, scope: Mapping[str, Any], results: Mapping[str, Any]
    ) -> Call:
        if (tool := self.catalog.get(step.tool)) is None:
            raise UnresolvedError(f"the tool `{step.tool}` is not available now")
        args = resolve(step.args, scope)
        if references(step.args) and any(argument_faults(tool, args)):
            args = {name: _fitted(tool, name, args[name], step.args[name]) for name in args}
            for _, message in argument_faults(tool, args):
                raise UnresolvedError(message)
        call = self._blank(step, item).but(args=args)
        made = self._made(step.tool, args) if self.catalog.writes(step.tool) else None
        if made is None:
            return call
        if made.status != "ok":
            return call.but(status="vetoed", error="Not run: this call may have been made already")
        if self._wants_a_fresh_result(step, results):
            raise UnresolvedError(
                "this call has been made, and is not declared read-only; use its earlier result"
            )
        return call.but(status="reused", result=made.result)

    def _made(self, tool: str, args: dict[str, Any]) -> Call | None:
        """Find an identical call that an earlier revision, the host or another agent has made."""
        for call in (*self.earlier, *self.run.steps):
            before = call.step is None or call.revision < self.run.revisions
            reached = call.tool == tool and call.status in ("ok", "withheld", "unknown")
            if before and reached and self.catalog.same_args(tool, call.args, args):
                return call
        return None

    def _wants_a_fresh_result(self, step: Step, results: Mapping[str, Any]) -> bool:
        """Return whether the step's result is used, and a new write before it may change it."""
        steps, graph = self.plan.steps, self.plan.graph
        if not any(step.id in other.inputs for other in steps):
            return False
        old = {call.step for call in self.run.steps if call.revision < self.run.revisions}
        before = (steps[at] for at in set_bits(graph.ancestors[graph.position[step.id]]))
        return any(
            other.each is not None or not self._made(other.tool, self.arguments(other, results))
            for other in before
            if other.id in results and other.id not in old and self.catalog.writes(other.tool)
        )


def _fitted(tool: Tool, name: str, value: Any, written: Any) -> Any:
    """Coerce a referenced result to the parameter's type, which an undeclared result may lack."""
    shape = tool.takes.at(name)
    if (
        shape
        and isinstance(written, Ref)
        and not written.path
        and shape.kinds == frozenset({"string"})
    ):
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

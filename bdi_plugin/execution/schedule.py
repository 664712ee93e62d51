"""Decides, from what has happened so far, what becomes of a step. Both executors ask here."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from bdi_plugin.catalog.arguments import coerced, faults
from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.catalog.tool import Tool
from bdi_plugin.plans.plan import ASK, REPLAN, SUBGOAL, Plan, Step
from bdi_plugin.plans.values import ITEM, Ref, UnresolvedError, as_text, references, resolve
from bdi_plugin.store.records import Call, Run

Outcome = Literal["done", "skipped", "failed", "blocked", "reached"]
"""Skipped: its condition was false, or it needs the result of a skipped step. Blocked: it follows
a step that failed or is still open. Reached: it is the planner's or the user's turn."""


@dataclass(frozen=True)
class Schedule:
    run: Run
    plan: Plan
    catalog: Catalog
    most_steps: int
    held: frozenset[str] = frozenset()

    def prepare(
        self, step: Step, outcomes: Mapping[str, Outcome], results: Mapping[str, Any], fanned: int
    ) -> Outcome | list[Call]:
        """The step's outcome, or the calls that will decide it. Its parents must be settled.

        `fanned` counts the calls that loops have made so far. A call that comes back with any
        status but "pending" needs no tool.
        """
        if step.id in self.held or any(
            outcomes[n] not in ("done", "skipped") for n in step.depends_on
        ):
            return "blocked"
        if any(outcomes[name] == "skipped" for name in step.inputs):
            return "skipped"
        try:
            calls = [
                self._call(step, item, scope)
                for item, scope in self._scopes(step, results, fanned)
                if step.when is None or resolve(step.when, scope)
            ]
        except UnresolvedError as error:
            return [self._blank(step, None).but(status="vetoed", error=f"Not run: {error}")]
        if not calls and step.each is None:
            return "skipped"
        return "reached" if step.tool in (SUBGOAL, REPLAN, ASK) else calls

    def _scopes(
        self, step: Step, results: Mapping[str, Any], fanned: int
    ) -> list[tuple[int | None, Any]]:
        inputs = {name: results[name] for name in step.inputs}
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

    def _call(self, step: Step, item: int | None, scope: Mapping[str, Any]) -> Call:
        if (tool := self.catalog.get(step.tool)) is None:
            raise UnresolvedError(f"the tool `{step.tool}` is not available now")
        args = resolve(step.args, scope)
        if references(step.args) and any(faults(tool, args)):
            args = {name: _fitted(tool, name, args[name], step.args[name]) for name in args}
            for _, message in faults(tool, args):
                raise UnresolvedError(message)
        call = self._blank(step, item).but(args=args)
        return self._reused(call) if self.catalog.writes(step.tool) else call

    def _reused(self, call: Call) -> Call:
        """A write that an earlier revision or the host has finished is not made again."""
        for earlier in self.run.steps:
            before = earlier.step is None or earlier.revision < call.revision
            if before and earlier.same_as(call.tool, call.args):
                if earlier.status == "ok":
                    return call.but(status="reused", result=earlier.result)
                if earlier.status in ("withheld", "unknown"):
                    return call.but(
                        status="vetoed", error="Not run: this call may have been made already"
                    )
        return call


def _fitted(tool: Tool, name: str, value: Any, written: Any) -> Any:
    """An undeclared result may arrive in another type than the next tool takes."""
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


def result_from(step: Step, calls: Sequence[Call]) -> Any:
    if step.each is None:
        return calls[0].result
    return [call.result for call in sorted(calls, key=lambda call: call.item or 0)]


def unreviewed_writes(
    plan: Plan, catalog: Catalog, settled: Mapping[str, Outcome]
) -> frozenset[str]:
    """The writes that would run before the planner has seen the reads that could come first."""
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

"""`Job`: what each step's task does in the graph's executor, however the tasks are started."""

import asyncio
import contextvars
import threading
from concurrent.futures import FIRST_COMPLETED, wait
from functools import lru_cache, partial
from itertools import groupby
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolNode
from langgraph.runtime import get_runtime

from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.effects import (
    Effect,
    Work,
    calling,
    invoking,
    run_async,
    run_sync,
)
from bdi_plugin.langgraph_compat import tool_node_input
from bdi_plugin.plans.graph import Graph
from bdi_plugin.plans.steps import LLM, Step
from bdi_plugin.records.run import Call, Turn
from bdi_plugin.records.tool_results import result_from, with_outcome
from bdi_plugin.runtime.call_ids import key_of
from bdi_plugin.runtime.events import emit_event
from bdi_plugin.runtime.execution.durability import wait_for_checkpoint
from bdi_plugin.runtime.execution.guard import ToolCallGuard, replies_to
from bdi_plugin.runtime.execution.model_step import run_model_step
from bdi_plugin.runtime.execution.reports import Made
from bdi_plugin.runtime.schedule import Outcome, outcome_of
from bdi_plugin.runtime.session import Session
from bdi_plugin.runtime.steering import steering
from bdi_plugin.verification.step_hooks import Verdict

_GUARD: contextvars.ContextVar[ToolCallGuard] = contextvars.ContextVar("bdi_guard")


class Job:
    """One execution of a plan's remaining steps, and the state that their tasks share."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.schedule = session.schedule()
        plan, self.outcomes = session.plan, dict(session.state.outcomes)
        # What follows a step that steers must wait until LangGraph has applied its `Command`.
        left = [at for at in plan.graph.order if plan.steps[at].id not in self.outcomes]
        later = 0
        for at in left:
            if steering(plan.steps[at], session.catalog) in ("update", "handoff"):
                later |= plan.graph.descendants[at]
        self.steps = [plan.steps[at] for at in left if not later >> at & 1]
        self.results = session.results()
        self.calls = {call.id: call for call in session.run.steps}
        self.futures: dict[str, Any] = {}
        self.lock = threading.Lock()
        self.stopped = False
        self.outer = contextvars.copy_context()
        most = get_config().get("max_concurrency")
        self.slots = [threading.Semaphore(most)] if most else []
        self.tools = _tool_node(session.catalog)

    def run(self, start: Any) -> Work[list[Any]]:
        """Submit a task for each step, level by level, and return the tasks' reports."""
        left = Graph([step.id for step in self.steps], [step.depends_on for step in self.steps])
        by_level = sorted(range(left.size), key=left.levels.__getitem__)
        started: list[Any] = []
        for _, level in groupby(by_level, left.levels.__getitem__):
            # No step of this level can start until one of the previous level has ended, so it is
            # not submitted to compete with them before that.
            if started:
                yield Effect(
                    partial(wait, started, return_when=FIRST_COMPLETED),
                    partial(asyncio.wait, started, return_when=FIRST_COMPLETED),
                )
            started = []
            for name in (self.steps[at].id for at in level):
                started.append(self.futures.setdefault(name, start(name)))
        return (yield from _gather(list(self.futures.values())))

    def step(self, name: str, start_call: Any) -> Work[dict[str, Any]]:
        """Run one step's task: wait for its parents, make its calls, and return its report."""
        step = self.schedule.plan.by_id[name]
        parents = [self.futures[parent] for parent in step.depends_on if parent in self.futures]
        try:
            reports = yield from _gather(parents)
        except GraphInterrupt:
            raise GraphInterrupt() from None
        if tasks := [report["task"] for report in reports if report["made"]]:
            yield from wait_for_checkpoint(tasks)
        with self.lock:
            for report in reports:
                self._note(report)
            calls = list(self.calls.values())
        fanned = sum(c.item is not None and c.step != name for c in calls) if step.each else 0
        prepared = self.schedule.prepare(step, self.outcomes, self.results, fanned, calls)
        outcome, made = yield from self._make(step, prepared, start_call)
        if outcome:
            self._announce("step_finished", step=name, tool=step.tool, outcome=outcome)
        info = get_runtime().execution_info
        return {"step": name, "outcome": outcome, "made": made, "task": info and info.task_id}

    def _make(
        self, step: Step, prepared: Outcome | list[Call], start_call: Any
    ) -> Work[tuple[Outcome | None, list[Made]]]:
        """Make a step's calls. A loop over a tool that steers makes one, and has no outcome yet."""
        if isinstance(prepared, str):
            return prepared, []
        if step.each is None:
            made = [(yield from self.call(prepared[0]))]
            return outcome_of([self.calls[prepared[0].id]]), made
        done = {call.item: call for call in self.session.run.steps if call.step == step.id}
        left = [call for call in prepared if call.item not in done]
        now = left[:1] if steering(step, self.session.catalog) in ("update", "handoff") else left
        made = yield from _gather([start_call(call.model_dump_json()) for call in now])
        calls = [*done.values(), *(Call.model_validate_json(one["call"]) for one in made)]
        return outcome_of(calls) if len(now) == len(left) else None, made

    def _note(self, report: dict[str, Any]) -> None:
        """Record a finished step's report.

        Its children call this, because a task replayed from a checkpoint runs none of this code.
        """
        if (name := report["step"]) not in self.outcomes and report["outcome"]:
            calls = [Call.model_validate_json(one["call"]) for one in report["made"]]
            self.calls |= {call.id: call for call in calls}
            if report["outcome"] == "done":
                self.results[name] = result_from(self.schedule.plan.by_id[name], calls)
            self.outcomes[name] = report["outcome"]

    def call(self, call: Call) -> Work[Made]:
        turn: Turn | None = None
        returned: list[Any] = []
        if call.status == "pending" and self.stopped:
            call = call.but(status="vetoed", error="Not run: the run has stopped")
        elif call.status == "pending":
            self._announce("step_started", step=call.step, tool=call.tool)
            if call.tool != LLM:
                call, returned = yield from self._tool_call(call)
            elif (call := self._admit(call).applied_to(call)).status == "pending":
                call, turn = yield from run_model_step(call, self.session)
        with self.lock:
            self.calls[call.id] = call
        return {
            "call": call.model_dump_json(),
            "turn": turn and turn.model_dump_json(),
            "returned": returned,
        }

    def _tool_call(self, call: Call) -> Work[tuple[Call, list[Any]]]:
        deps, tool = self.session.deps, self.session.catalog[call.tool]
        key, slots = key_of(self.session.run.id, call), [*deps.catalogs.slots(tool), *self.slots]
        guard = ToolCallGuard(call, tool, key, self._admit, self._review, slots)
        token = _GUARD.set(guard)
        asked = {"name": call.tool, "args": call.args, "id": call.id, "type": "tool_call"}
        try:
            output = yield invoking(self.tools, tool_node_input(asked, self.session.graph_state))
        finally:
            _GUARD.reset(token)
        parts = output if isinstance(output, list) else [output]
        returned = [
            item
            for part in parts
            for item in (part["messages"] if isinstance(part, dict) else [part])
        ]
        message = next(replies_to(returned, call.id), None)
        if message is None:
            message = ToolMessage("Done", name=call.tool, tool_call_id=call.id)
            returned.append(message)
        return with_outcome(call, message, tool, guard.marks), returned

    def _others(self, call: Call) -> list[Call]:
        for name, future in list(self.futures.items()):
            if (
                name not in self.outcomes
                and future.done()
                and not future.cancelled()
                and future.exception() is None
            ):
                self._note(future.result())
        return [other for other in self.calls.values() if other.id != call.id]

    def _admit(self, call: Call) -> Verdict:
        """Return the `bdi_before_step` hooks' verdict, and register the call if it may run."""
        # Under the lock, so that parallel steps cannot both take the last of a budget.
        with self.lock:
            verdict = self.session.deps.step_hooks.before(
                call, self.session.context(calls=self._others(call))
            )
            if verdict.reason is None:
                self.calls[call.id] = call
            return verdict

    def _review(self, call: Call) -> str | None:
        with self.lock:
            others = [other for other in self.calls.values() if other.id != call.id]
        return self.session.deps.step_hooks.after(call, self.session.context(calls=others))

    def _announce(self, event: str, **details: Any) -> None:
        self.outer.copy().run(partial(emit_event, self.session.run.id, event, **details))


@lru_cache(maxsize=64)
def _tool_node(catalog: Catalog) -> ToolNode:
    """Build the `ToolNode` that makes the calls, so state, store and runtime are injected."""
    return ToolNode(
        [tool.runnable for tool in catalog if tool.runnable],
        wrap_tool_call=lambda request, handler: run_sync(
            _GUARD.get().around(request, calling(handler))
        ),
        awrap_tool_call=lambda request, handler: run_async(
            _GUARD.get().around(request, calling(handler))
        ),
    )


def _gather(futures: list[Any]) -> Work[list[Any]]:
    """Wait for all futures, and raise their interrupts as one, so a person sees them together."""
    results, paused = [], False
    interrupts: list[Any] = []
    for future in futures:
        try:
            results.append((yield Effect(future.result, partial(asyncio.shield, future))))
        except GraphInterrupt as pause:
            interrupts += pause.args[0] if pause.args else ()
            paused = True
    if paused:
        raise GraphInterrupt(interrupts)
    return results

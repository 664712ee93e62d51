"""`Session`: a run's state together with its dependencies. Every node is called with one."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from langchain_core.messages import BaseMessage

from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.catalog.facts import FactLiteral
from bdi_plugin.effects import NO_STREAM, Effect, invoking
from bdi_plugin.plans.plan import Plan
from bdi_plugin.plugins.context import Context
from bdi_plugin.records.messages import read_thread
from bdi_plugin.records.run import Call, Run, Turn
from bdi_plugin.records.thread import Exchange, Thread
from bdi_plugin.records.tool_results import results_by_step
from bdi_plugin.runtime.dependencies import Dependencies
from bdi_plugin.runtime.schedule import Schedule
from bdi_plugin.runtime.state import ANSWER, RECORD, RunState
from bdi_plugin.runtime.tracing import trace_handover

log = logging.getLogger(__name__)


class Session:
    """A run in progress, as a node of the planning loop sees it.

    Plugins may use `run`, `catalog`, `examples`, `propose` and `give_up`. The rest is internal.
    """

    def __init__(self, deps: Dependencies, state: RunState, catalog: Catalog) -> None:
        self.deps, self.settings = deps, deps.settings
        self.state = state
        # The middleware or graph sets the rest on every call, so none of it is checkpointed.
        self.catalog = catalog
        self.planner: Any = deps.planner
        self.answer_model: Any = deps.answer_model
        self.content: Any = None
        self.messages: list[BaseMessage] = []
        self.has_host = False
        self.wants_examples = True
        self.call_model: Callable[[list[BaseMessage]], Effect] = lambda messages: invoking(
            self.answer_model, messages, NO_STREAM
        )
        """Makes the model call of a `bdi.llm` step."""
        # Only the graph uses these.
        self.graph_state: Any = None
        self.system_prompt = ""
        self.answers = False
        self.new_messages: list[BaseMessage] = []
        self.commands: list[Any] = []

    @property
    def next_node(self) -> str:
        """The node that runs next. A run that has given up goes straight to its answer."""
        answered = self.state.next in (RECORD, "")
        return ANSWER if self.run.error and not answered else self.state.next

    @property
    def run(self) -> Run:
        """The run's record so far, with the request and the accepted plan."""
        return self.state.run

    @property
    def examples(self) -> list[tuple[str, str]]:
        """The (request, plan text) examples for the planner's prompt. Edit the list in place."""
        return self.state.examples

    def propose(self, plan: Plan | str) -> None:
        """Supply a plan, so that the planner is not called. It is verified like any other.

        Args:
            plan: A plan, or its text.

        Raises:
            IndexError: If the run is not waiting for a plan, as when one has just been accepted.
        """
        if not self.state.drafts:
            raise IndexError("a plan can be proposed only while the run is waiting for one")
        self.state.drafts[0].text = str(plan)

    def give_up(self, cause: str) -> None:
        """Stop planning and run no more of the plan. The host agent, if any, takes over.

        Args:
            cause: The reason, which is logged and stored as `run.error`.
        """
        log.warning("Run %s is not planned any further: %s", self.run.id, cause)
        trace_handover(self.run, "gave up")
        self.amend(error=(cause or "a node gave up").encode(errors="replace").decode())
        self.state.drafts = []

    def amend(self, **changes: Any) -> None:
        self.state.run = self.run.but(**changes)

    def add_turn(self, turn: Turn) -> int:
        self.amend(turns=[*self.run.turns, turn])
        if turn.handover:
            trace_handover(self.run, turn.handover)
        return len(self.run.turns) - 1

    def amend_turn(self, index: int | None, **changes: Any) -> None:
        turns = enumerate(self.run.turns)
        self.amend(turns=[turn.but(**changes) if at == index else turn for at, turn in turns])

    def add_calls(self, calls: Iterable[Call]) -> None:
        self.amend(steps=[*self.run.steps, *calls])

    @property
    def plan(self) -> Plan:
        return self.run.plan or Plan()

    @property
    def finished(self) -> frozenset[str]:
        return frozenset(name for name, outcome in self.state.outcomes.items() if outcome == "done")

    @property
    def steps_left(self) -> bool:
        return len(self.state.outcomes) < len(self.plan.steps)

    def results(self, *, usable: bool = True) -> dict[str, Any]:
        """Return the results of the steps that are done, by step id. See `Call.usable`."""
        done, results = self.finished, results_by_step(self.plan, self.run.steps, usable=usable)
        return {name: result for name, result in results.items() if name in done}

    def thread(self, calls: Iterable[Call] | None = None) -> Thread:
        """Return the conversation, ending with this run's finished calls (or those of `calls`)."""
        made = (*self.state.earlier, *(self.run.steps if calls is None else calls))
        ended = tuple(call for call in made if call.status != "pending")
        past = replace(self._past, instructions=self.run.instructions)
        return past.then(Exchange(self.run.request, ended))

    @cached_property
    def _past(self) -> Thread:
        humans = [at for at, message in enumerate(self.messages) if message.type == "human"]
        return read_thread(self.messages[: humans[-1] if humans else None], self.catalog)

    def schedule(self) -> Schedule:
        seen = self.thread()._seen_calls if self.plan.uses_seen else {}
        return Schedule(
            self.run,
            self.plan,
            self.catalog,
            self.state.held,
            self.state.earlier,
            {tool: call.usable for tool, call in seen.items()},
            self.settings.limits,
        )

    def context(self, **changes: Any) -> Context:
        """Build the `Context` that hooks are given. `changes` override its fields."""
        given: dict[str, Any] = {
            "catalog": self.catalog,
            "beliefs": frozenset(self.state.beliefs),
            "goal": tuple(FactLiteral(*one) for one in self.state.goal),
            "request": self.run.said,
            "policy": self.settings.policy,
            "limits": self.settings.limits,
            "in_agent": True,
            "calls": self.run.steps,
            "seen": frozenset(self.state.seen),
            "made_up": frozenset(self.state.made_up),
            "read_thread": partial(self.thread, changes.get("calls", self.run.steps)),
        }
        return Context(**{**given, **changes})

    def show_results(self) -> None:
        """Mark the tools called so far as seen, before a model that writes calls reads results."""
        self.state.seen.update(call.tool for call in self.run.steps if call.attempted)

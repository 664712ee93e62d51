"""One run in progress."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

from langchain_core.messages import BaseMessage
from pydantic import BaseModel, Field

from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.catalog.facts import Literal as Wanted
from bdi_plugin.execution.schedule import Outcome, Schedule, result_from
from bdi_plugin.planning.conversation import read_thread
from bdi_plugin.plans.plan import Plan
from bdi_plugin.recent import Recent
from bdi_plugin.store.records import Call, Message, Run, Turn
from bdi_plugin.thread import Exchange, Thread
from bdi_plugin.verification.context import Context

if TYPE_CHECKING:
    from bdi_plugin.planning.loop import Loop

log = logging.getLogger(__name__)

RECALL, PLAN, VERIFY, REPAIR = "bdi_recall", "bdi_plan", "bdi_verify", "bdi_repair"
EXECUTE, ANSWER, RECORD = "bdi_execute", "bdi_answer", "bdi_record"


class Draft(BaseModel):
    """Something that the planner is asked for, until a reply is accepted."""

    kind: Literal["plan", "replan", "subgoal"] = "plan"
    subgoal: str | None = None
    exchange: list[Message] = Field(default_factory=list)
    """What follows the request in the prompt."""
    attempts: int = 0
    text: str | None = None
    fault: str | None = None
    turn: int | None = None


class Progress(BaseModel):
    """All that must survive a checkpoint."""

    run: Run
    next: str = RECALL
    beliefs: list[tuple[str, ...]] = Field(default_factory=list)
    goal: list[tuple[tuple[str, ...], bool]] = Field(default_factory=list)
    seen: set[str] = Field(default_factory=set)
    examples: list[tuple[str, str]] = Field(default_factory=list)
    made_up: set[str] = Field(default_factory=set)
    motifs: list[str] = Field(default_factory=list)
    drafts: list[Draft] = Field(default_factory=lambda: [Draft()])
    outcomes: dict[str, Outcome] = Field(default_factory=dict)
    levels: dict[str, int] = Field(default_factory=dict)
    held: frozenset[str] = frozenset()
    tried: list[str] = Field(default_factory=list)
    """What was left to do each time that a step failed."""
    replans: int = 0
    reasoning: str = ""
    concluded: bool = False
    staged: bool = False
    """Whether the planner is to be asked again once this plan has run."""
    handed_over: bool = False
    """In a graph with no host: whether the answer model has taken the planning over."""
    question: str | None = None
    waves: int = 0
    earlier: list[Call] = Field(default_factory=list)
    """What another agent had done about the request before this run began."""

    def save(self) -> str:
        """The text for the graph's state. This object must not be changed afterwards."""
        _SAVED.put(text := self.model_dump_json(), self)
        return text

    @staticmethod
    def load(text: str, *, own: bool = True) -> Progress:
        """Unless it is the caller's `own`, it must not be changed."""
        kept = _SAVED.pop(text) if own else _SAVED.get(text)
        return kept or Progress.model_validate_json(text)


# The next node nearly always runs in this process, and need not parse what the last one wrote.
_SAVED: Recent[str, Progress] = Recent(256)


class Session:
    """What a node is given. Its public parts are `run`, `catalog`, `examples` and two methods."""

    def __init__(self, loop: Loop, progress: Progress, catalog: Catalog) -> None:
        self.loop = loop
        self.progress = progress
        self.catalog = catalog
        self.planner: Any = loop.planner
        self.writer: Any = loop.writer
        self.content: Any = None
        self.messages: list[BaseMessage] = []
        self.has_host = False
        # Only the plugin's own nodes use the rest.
        self.state: Any = None
        self.system_prompt = ""
        self.answers = False
        self.new_messages: list[BaseMessage] = []
        self.commands: list[Any] = []

    @property
    def run(self) -> Run:
        """The record so far, with the request and the accepted plan."""
        return self.progress.run

    @property
    def examples(self) -> list[tuple[str, str]]:
        """The requests and plans for the prompt. Change the list in place."""
        return self.progress.examples

    def propose(self, plan: Plan | str) -> None:
        """Offer a plan in place of the planner's. It is verified like any other."""
        self.progress.drafts[0].text = str(plan)

    def give_up(self, cause: str) -> None:
        """Run no more of the plan. The host takes over, and the cause is logged."""
        log.warning("Run %s is not planned any further: %s", self.run.id, cause)
        self.amend(error=cause.encode(errors="replace").decode())
        self.progress.drafts = []
        self.progress.next = ANSWER

    def amend(self, **changes: Any) -> None:
        self.progress.run = self.run.but(**changes)

    def add_turn(self, turn: Turn) -> int:
        self.amend(turns=[*self.run.turns, turn])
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
        return frozenset(
            name for name, outcome in self.progress.outcomes.items() if outcome == "done"
        )

    def results(self) -> dict[str, Any]:
        """By step, for the steps that are done."""
        calls: dict[str | None, list[Call]] = defaultdict(list)
        for call in self.run.steps:
            calls[call.step].append(call)
        done = self.finished
        return {s.id: result_from(s, calls[s.id]) for s in self.plan.steps if s.id in done}

    def thread(self, calls: Iterable[Call] | None = None) -> Thread:
        """The conversation, with this run's calls that have ended, or else the given ones."""
        made = (*self.progress.earlier, *(self.run.steps if calls is None else calls))
        ended = tuple(call for call in made if call.status != "pending")
        past = replace(self._past, instructions=self.run.instructions)
        return past.then(Exchange(self.run.request, ended))

    @cached_property
    def _past(self) -> Thread:
        humans = [at for at, message in enumerate(self.messages) if message.type == "human"]
        return read_thread(self.messages[: humans[-1] if humans else None], self.catalog)

    def schedule(self) -> Schedule:
        return Schedule(
            self.run,
            self.plan,
            self.catalog,
            self.loop.limits.steps,
            self.progress.held,
            self.progress.earlier,
            self.thread().seen if self.plan.uses_seen else {},
        )

    def context(self, **changes: Any) -> Context:
        given: dict[str, Any] = {
            "catalog": self.catalog,
            "beliefs": frozenset(self.progress.beliefs),
            "goal": tuple(Wanted(*one) for one in self.progress.goal),
            "request": self.run.said,
            "policy": self.loop.policy,
            "limits": self.loop.limits,
            "in_agent": True,
            "calls": self.run.steps,
            "seen": frozenset(self.progress.seen),
            "made_up": frozenset(self.progress.made_up),
            "read_thread": partial(self.thread, changes.get("calls", self.run.steps)),
        }
        return Context(**{**given, **changes})

    def show_results(self) -> None:
        """Note that a model that writes calls is about to read the results so far."""
        self.progress.seen.update(call.tool for call in self.run.steps if call.attempted)

"""Measures a planner on tasks, through the agent's own planning loop."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

from langchain_core.language_models import BaseChatModel
from langgraph.graph import MessagesState, StateGraph

from bdi_plugin import BDI, Catalog, Limits, Plan, Run, hookimpl
from bdi_plugin.execution.effects import drive
from bdi_plugin.planning.conversation import Conversation
from bdi_plugin.planning.loop import Loop
from bdi_plugin.planning.session import ANSWER, EXECUTE
from bdi_plugin.store.records import Message
from bdi_training.dataset import Example
from bdi_training.environments.episodes import interface, messages_of, play, switchboard
from bdi_training.environments.types import Environment, Episode, Task

AT_ONCE = 64
# The gate judges a planner's first attempt.
_ONE_SHOT = Limits(retries=0, replans=0)


class Trial(NamedTuple):
    category: str
    success: bool
    request: str = ""
    output: str = ""
    confidence: float = 0.0


def _trial(category: str, success: bool, run: Run) -> Trial:
    if not run.turns:
        return Trial(category, success, run.request)
    return Trial(category, success, run.request, run.turns[0].output, run.turns[0].confidence or 0)


def succeeded(episode: Episode, run: Run) -> bool:
    """A request that needs no tool is not solved by failing to plan it."""
    return episode.score(run) >= 1 and run.plan is not None and run.planned_by is not None


class _Runs:
    """A plugin that keeps each finished run."""

    def __init__(self) -> None:
        self.by_id: dict[str, Run] = {}

    @hookimpl
    def bdi_score(self, run: Run) -> None:
        self.by_id[run.id] = run


def in_environment(
    planner: BaseChatModel, environment: Environment, tasks: Sequence[Task]
) -> Iterator[Trial]:
    """Run each plan in a fresh episode, which judges it. Nothing is logged."""
    runs, graphs, building = _Runs(), {}, threading.Lock()

    def act(task: Task, episode: Episode) -> Trial:
        with building:
            if (key := interface(episode)) not in graphs:
                builder = StateGraph(MessagesState)
                BDI(
                    planner, switchboard(episode), store=False, limits=_ONE_SHOT, plugins=[runs]
                ).register(builder)
                graphs[key] = builder.compile()
        result: Any = graphs[key].invoke({"messages": messages_of(task)})
        run = runs.by_id.pop(result["bdi_run_id"])
        return _trial(task.category, succeeded(episode, run), run)

    return play(environment, tasks, act, AT_ONCE)


def against_logs(
    planner: BaseChatModel, examples: Sequence[Example], known: Catalog
) -> Iterator[Trial]:
    """Compare each plan with the one that was logged. No tool is called.

    `known` stands in for the catalog of runs that were imported without one.
    """
    loop = Loop(planner, None, {"store": False, "limits": _ONE_SHOT})

    def attempt(example: Example) -> Trial:
        history = [Message.model_validate(message) for message in example.said[:-1]]
        said = Conversation(example.instructions, history, example.request, [])
        session = loop.begin(said, example.catalog or known, None, "plan")
        while session.progress.next not in (EXECUTE, ANSWER):
            drive(loop.stage(session.progress.next, session))
        plan = session.run.plan
        return _trial("", plan is not None and _calls(plan) == _calls(example.plan), session.run)

    with ThreadPoolExecutor(AT_ONCE) as pool:
        yield from pool.map(attempt, examples)


def _calls(plan: Plan) -> Plan:
    """A log's ordering edges partly record the old agent's habits, so only the data flow counts."""
    return plan.with_steps(replace(step, after=()) for step in plan.steps).canonical()

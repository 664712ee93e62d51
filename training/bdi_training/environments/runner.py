"""Runs episodes through the agent's own planning loop, without storing the runs."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, SupportsFloat

from langgraph.graph import MessagesState, StateGraph
from lru import LRU

from bdi_plugin import BDI, Catalog, Library, Limits, Plan, Run, hookimpl
from bdi_plugin.extend import (
    ASK,
    EXECUTE,
    BDIError,
    Dependencies,
    Fix,
    Node,
    Options,
    Session,
    begin,
    plan_only,
    read_request,
    shape_of,
)
from bdi_training.environments.episodes import interface, routed_tools, task_messages
from bdi_training.environments.types import Episode, Task


class EpisodeRunner:
    """Runs a planner on episodes. Call `act` inside `run_episodes`, which routes the tool calls.

    Episodes with the same tool schemas share one compiled graph. If `limits` allows no replans, a
    failed call ends the run, but a plan may still pause to see its results and then continue.
    """

    def __init__(
        self,
        planner: Any,
        limits: Limits,
        *,
        plugins: Sequence[object] = (),
        library: Library | None = None,
    ) -> None:
        self._planner, self._replans_failures = planner, limits.replans > 0
        limits = limits if self._replans_failures else replace(limits, replans=Limits().replans)
        # Rollouts queue for one decoder, so a long wait is no sign of a stalled planner.
        limits = replace(limits, planner_seconds=0)
        self._options = Options(
            store=False, limits=limits, plugins=[self, *plugins], library=library or False
        )
        self._deps = Dependencies(planner, None, self._options)
        self._built: LRU[Any, tuple[Any, Catalog]] = LRU(128)
        self._building = threading.Lock()
        self._finished: dict[str, Run] = {}

    @hookimpl
    def bdi_nodes(self) -> list[Node]:
        return (
            []
            if self._replans_failures
            else [Node("stop_at_failure", _stop_at_failure, after=EXECUTE)]
        )

    @hookimpl
    def bdi_score(self, run: Run) -> None:
        self._finished[run.id] = run

    def act(self, task: Task, episode: Episode) -> Run:
        """Plan and execute the task with the episode's tools, and return the run."""
        # Each level of subgoals and each retry takes several of the graph's steps.
        config = {"recursion_limit": 200}
        result = self._graph_and_catalog(episode)[0].invoke(
            {"messages": task_messages(task)}, config
        )
        return self._finished.pop(result["bdi_run_id"])

    def catalog(self, episode: Episode) -> Catalog:
        return self._graph_and_catalog(episode)[1]

    def draft(self, task: Task, episode: Episode) -> Run:
        return self.plan(task, self.catalog(episode))

    def plan(self, task: Task, catalog: Catalog) -> Run:
        """Plan and verify the task, without calling any tool."""
        messages = task_messages(task)
        session = begin(self._deps, read_request(messages), catalog, None, "plan")
        session.messages = messages
        plan_only(session)
        return session.run.but(shape=shape_of(session.plan))

    def _graph_and_catalog(self, episode: Episode) -> tuple[Any, Catalog]:
        key = interface(episode)
        with self._building:
            if (built := self._built.get(key)) is None:
                builder = StateGraph(MessagesState)
                BDI(self._planner, tools := routed_tools(episode), **self._options).register(
                    builder
                )
                built = self._built[key] = (builder.compile(), Catalog(tools))
        return built


class NoRepairs:
    """Disables automatic repairs, so that a reward is for the plan that the model wrote."""

    @hookimpl(tryfirst=True)
    def bdi_repair(self, plan: Plan) -> Fix:
        return Fix(plan, [])


def _stop_at_failure(session: Session) -> None:
    replanning = any(draft.kind == "replan" for draft in session.state.drafts)
    if replanning and (failed := [call for call in session.run.steps if not call.succeeded]):
        session.give_up(f"`{failed[0].tool}`: {failed[0].error}")


def score_of(episode: Episode, run: Run) -> float:
    """Return the episode's score. A run with no plan scores 0, even if no tool was needed."""
    if run.plan is None or run.planned_by is None:
        return 0.0
    if not isinstance(score := episode.score(run), SupportsFloat) or not 0 <= float(score) <= 1:
        raise BDIError(f"an episode's score must be from 0 to 1, not {score!r}")
    return float(score)


def same_calls(first: Plan, second: Plan) -> bool:
    """Whether two plans have the same calls and data flow.

    Ordering edges are ignored, because in a log they partly record the old agent's habits. So is
    the wording of a question to the user.
    """
    return _calls(first) == _calls(second)


def _calls(plan: Plan) -> Plan:
    bare = (replace(s, after=(), args={} if s.tool == ASK else s.args) for s in plan.steps)
    return plan.with_steps(bare).canonical()

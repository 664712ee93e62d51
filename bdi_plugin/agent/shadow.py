"""Shadow mode: once the host has answered, the planner plans the same request. Nothing is run."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from bdi_plugin.plans.plan import Plan
from bdi_plugin.plans.steps import CONTROL
from bdi_plugin.records.run import Run, Shadow
from bdi_plugin.records.tool_results import result_from
from bdi_plugin.runtime.loop import plan_only
from bdi_plugin.runtime.session import Session
from bdi_plugin.runtime.state import RunState
from bdi_plugin.store.forks import reset_after_fork

log = logging.getLogger(__name__)

_BACKLOG = 64


class Shadows:
    """Plans finished runs on background threads. A run is skipped if the backlog is full."""

    def __init__(self) -> None:
        self._after_fork()
        reset_after_fork(self)

    def _after_fork(self) -> None:
        self._pool = ThreadPoolExecutor(4, "bdi-shadow")
        self._room = threading.Semaphore(_BACKLOG)

    def cast(self, session: Session, planner: Any) -> None:
        if self._room.acquire(blocking=False):
            self._pool.submit(self._plan, session, planner)

    def _plan(self, host: Session, planner: Any) -> None:
        try:
            run, deps = host.run, host.deps
            unplanned = run.but(
                turns=[], steps=[], plan=None, error=None, status="running", feedback=[]
            )
            state = RunState(run=unplanned, beliefs=host.state.beliefs, goal=host.state.goal)
            session = Session(deps, state, host.catalog)
            session.planner, session.messages, session.has_host = planner, host.messages, True
            plan_only(session)
            plan = session.run.plan
            shadow = Shadow(
                plan=plan, agreement=0.0 if plan is None else agreement(plan, run, session)
            )
            turns = [*run.turns, *(turn.but(kind="shadow") for turn in session.run.turns)]
            if deps.run_writer:
                deps.run_writer.write(run.but(shadow=shadow, turns=turns))
        except Exception:
            log.warning("The shadow plan of run %s failed", host.run.id, exc_info=True)
        finally:
            self._room.release()


def agreement(plan: Plan, run: Run, session: Session) -> float:
    """Return the Jaccard overlap of the plan's calls and the host's, using the host's results."""
    unmatched = [call for call in run.steps if call.status == "ok"]
    made = len(unmatched)
    schedule, outcomes = session.schedule(), session.state.outcomes
    results: dict[str, Any] = {}
    matched = planned = 0
    for step in (plan.steps[at] for at in plan.graph.order):
        calls = schedule.prepare(step, outcomes, results, 0)
        if isinstance(calls, str):
            outcomes[step.id] = calls
            planned += calls == "blocked" and step.tool not in CONTROL
            continue
        twins = []
        for call in calls:
            if twin := next((one for one in unmatched if one.same_as(call.tool, call.args)), None):
                unmatched.remove(twin)
                twins.append(twin.but(item=call.item))
        planned, matched = planned + len(calls), matched + len(twins)
        outcomes[step.id] = "done" if len(twins) == len(calls) else "failed"
        if outcomes[step.id] == "done":
            results[step.id] = result_from(step, twins)
    either = made + planned - matched
    return matched / either if either else 1.0

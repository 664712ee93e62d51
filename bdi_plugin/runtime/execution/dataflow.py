"""The graph's executor: a step starts as soon as its inputs exist.

With a checkpointer, each step is a LangGraph task, so that a finished one is never run again. A
task's identity is its position in the order of submission, not its arguments. So they are submitted
in a fixed order, level by level, and each waits for its own parents.
"""

import asyncio
import contextvars
from collections.abc import Callable
from functools import partial
from typing import Any

from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.func import entrypoint, task

from bdi_plugin.effects import (
    CANCELLED,
    Effect,
    Work,
    in_thread,
    run_async,
    run_sync,
)
from bdi_plugin.langgraph_compat import checkpointer
from bdi_plugin.records.run import Call
from bdi_plugin.runtime.execution.durability import wait_for_checkpoint
from bdi_plugin.runtime.execution.job import Job
from bdi_plugin.runtime.execution.reports import Made, absorb
from bdi_plugin.runtime.session import Session
from bdi_plugin.runtime.snapshots import write_interrupted, write_snapshot

_JOB: contextvars.ContextVar[Job] = contextvars.ContextVar("bdi_job")

RUN_KEY = "bdi_run"
"""The key in the metadata of the tasks' checkpoints that holds their run's id."""


def run_steps(session: Session) -> Work[None]:
    """Run the steps that can run before the graph's state must be updated, and add their calls."""
    job = Job(session)
    if job.steps:
        yield from write_snapshot(session, "running")
        token = _JOB.set(job)
        try:
            done = yield from _as_tasks(session) if checkpointer() else _directly(job)
        except GraphInterrupt as pause:
            yield from write_snapshot(session, "waiting", steps=list(job.calls.values()))
            # LangGraph lists an interrupt once for its task, and again for each that passed it on.
            raise GraphInterrupt(list({one.id: one for one in pause.args[0]}.values())) from None
        except CANCELLED:
            yield from write_interrupted(session, list(job.calls.values()))
            raise
        except Exception:
            session.amend(steps=list(job.calls.values()))
            raise
        finally:
            job.stopped = True
            _JOB.reset(token)
        absorb(session, done)


def _as_tasks(session: Session) -> Work[list[Any]]:
    yield from wait_for_checkpoint()
    # Waiting tasks hold their threads, so the pool must never be what limits them.
    config: Any = {"max_concurrency": 2 * session.settings.limits.steps + 8}
    config["metadata"] = {**get_config().get("metadata", {}), RUN_KEY: session.run.id}
    done: list[Any] = yield Effect(
        lambda: _plan.invoke({}, config), lambda: _aplan.ainvoke({}, config)
    )
    return done


def _directly(job: Job) -> Work[list[Any]]:
    """With nothing to resume from, threads or asyncio's tasks do the work for half the cost."""

    def work(start: Callable[[Work[Any]], Any]) -> Work[list[Any]]:
        def start_call(call: str) -> Any:
            return start(job.call(Call.model_validate_json(call)))

        return job.run(lambda name: start(job.step(name, start_call)))

    async def arun() -> Any:
        tasks: list[asyncio.Task[Any]] = []

        def start(one: Work[Any]) -> Any:
            tasks.append(asyncio.create_task(run_async(one)))
            return tasks[-1]

        try:
            return await run_async(work(start))
        finally:
            if [one for one in tasks if one.cancel()]:
                await asyncio.gather(*tasks, return_exceptions=True)

    done: list[Any] = yield Effect(
        lambda: run_sync(work(lambda one: in_thread(partial(run_sync, one)))), arun
    )
    return done


def _named(name: str) -> Callable[[Any], Any]:
    """Name a task. Its sync and async forms share the name, so either can resume the other."""
    return task(name=name)


@_named("bdi_call")
def _call(call: str) -> Made:
    return run_sync(_JOB.get().call(Call.model_validate_json(call)))


@_named("bdi_call")
async def _acall(call: str) -> Made:
    return await run_async(_JOB.get().call(Call.model_validate_json(call)))


@_named("bdi_step")
def _step(name: str) -> dict[str, Any]:
    return run_sync(_JOB.get().step(name, _call))


@_named("bdi_step")
async def _astep(name: str) -> dict[str, Any]:
    return await run_async(_JOB.get().step(name, _acall))


def _entrypoint(function: Any) -> Any:
    function.__name__ = "bdi_steps"
    return entrypoint()(function)


@_entrypoint
def _plan(_: dict[str, Any]) -> list[Any]:
    return run_sync(_JOB.get().run(_step))


@_entrypoint
async def _aplan(_: dict[str, Any]) -> list[Any]:
    return await run_async(_JOB.get().run(_astep))

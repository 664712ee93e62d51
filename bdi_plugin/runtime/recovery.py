"""Recovers the finished calls of a run that was cancelled, when its thread gets a new request.

LangGraph saves each finished task, but discards those of an unfinished step on new input. Without
them, the thread would not show a write that was made, and a model would ask for it again.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage, ToolMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.effects import Work, detached, within
from bdi_plugin.langgraph_compat import TASK_RESULT, current_thread
from bdi_plugin.plans.steps import LLM
from bdi_plugin.records.run import Call, Run
from bdi_plugin.records.tool_results import NOTE, result_from
from bdi_plugin.runtime.checkpoints import list_checkpoints
from bdi_plugin.runtime.execution.dataflow import RUN_KEY
from bdi_plugin.runtime.execution.reports import Made, absorb
from bdi_plugin.runtime.execution.waves import collect_results
from bdi_plugin.runtime.schedule import outcome_of
from bdi_plugin.runtime.session import Session
from bdi_plugin.runtime.snapshots import INTERRUPTED, NO_RESULT, write_interrupted
from bdi_plugin.runtime.state import EXECUTE

log = logging.getLogger(__name__)

_RECENT_CHECKPOINTS = 8
_STORE_SECONDS = 0.3


@contextmanager
def recovering() -> Iterator[None]:
    """Log a failure to recover the last run, which must not stop the next."""
    try:
        yield
    except Exception:
        log.warning("The calls of the thread's cancelled run cannot be recovered", exc_info=True)


def recover_wave(session: Session) -> Work[dict[str, Any]]:
    """Return the middleware's state update, which gives each call of the last wave its result."""
    messages = session.messages
    waiting = {call.id: call for call in session.run.steps if call.status == "pending"}
    asking = [
        at
        for at, message in enumerate(messages)
        if isinstance(message, AIMessage) and any(c["id"] in waiting for c in message.tool_calls)
    ]
    if not asking:
        return {}
    start = end = asking[-1] + 1
    while end < len(messages) and isinstance(messages[end], ToolMessage):
        end += 1
    results: dict[str, BaseMessage] = {name: _no_result(call) for name, call in waiting.items()}
    results |= {m.tool_call_id: m for m in messages[start:end] if isinstance(m, ToolMessage)}
    update: dict[str, Any] = {}
    for task in _tasks((yield from list_checkpoints(current_thread(), limit=_RECENT_CHECKPOINTS))):
        written = task.pop("messages", [])
        for message in written if isinstance(written, list) else [written]:
            name = getattr(message, "tool_call_id", "")
            if name in waiting and "seconds" not in results[name].response_metadata.get(NOTE, ()):
                results[name] = message
                update |= {field: value for field, value in task.items() if field.isidentifier()}
    collect_results(session, [messages[start - 1], *results.values()])
    yield from _close(session)
    mended = [*messages[:start], *results.values(), *messages[end:]]
    if mended == messages or session.run.mode != "plan":
        return {}
    return {**update, "messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *mended]}


def recover_steps(session: Session) -> Work[list[BaseMessage]]:
    """Return the messages for the calls that the graph's executor had made, or may have."""
    if session.next_node == EXECUTE and (thread := current_thread()):
        every_namespace = {"configurable": {"thread_id": thread["configurable"]["thread_id"]}}
        saved = yield from list_checkpoints(every_namespace, filter={RUN_KEY: session.run.id})
        returned = [v for task in _tasks(saved) if isinstance(v := task.get(TASK_RESULT), dict)]
        made = [one for value in returned for one in value.get("made", [value]) if "call" in one]
        if saved:
            _replay(session, {Call.model_validate_json(one["call"]).id: one for one in made})
    yield from _close(session)
    return session.new_messages


def _replay(session: Session, found: dict[str, Made]) -> None:
    """Go through the steps as the executor did. A call that had no result may have started."""
    schedule, results, outcomes = (
        session.schedule(),
        session.results(),
        dict(session.state.outcomes),
    )
    known, reports = {call.id for call in session.run.steps}, []
    for step in (session.plan.steps[at] for at in session.plan.graph.order):
        if step.id in outcomes:
            continue
        if isinstance(prepared := schedule.prepare(step, outcomes, results, 0), str):
            outcomes[step.id] = prepared
            continue
        made = [found.get(call.id) or _unknown(call) for call in prepared if call.id not in known]
        calls = [Call.model_validate_json(one["call"]) for one in made]
        outcomes[step.id], results[step.id] = outcome_of(calls), result_from(step, calls)
        reports.append({"step": step.id, "outcome": outcomes[step.id], "made": made})
    absorb(session, reports)


def _unknown(call: Call) -> Made:
    sent = call.status == "pending" and call.tool != LLM
    return {"call": call.model_dump_json(), "turn": None, "returned": [_no_result(call)] * sent}


def _no_result(call: Call) -> ToolMessage:
    about = {NOTE: {"status": "unknown"}}
    return ToolMessage(
        NO_RESULT, name=call.tool, tool_call_id=call.id, status="error", response_metadata=about
    )


def _tasks(checkpoints: list[Any]) -> list[dict[str, Any]]:
    """Return what each finished task wrote, by channel."""
    tasks: dict[str, dict[str, Any]] = defaultdict(dict)
    for saved in checkpoints:
        for task, channel, value in saved.pending_writes or ():
            tasks[task][channel] = value
    return list(tasks.values())


def _close(session: Session) -> Work[None]:
    """Store the run with its recovered calls, unless the store shows that it ended otherwise."""
    if (run_writer := session.deps.run_writer) is None:
        return
    with suppress(Exception):
        reading = detached(lambda: run_writer.store().get(session.run.id))
        stored: Run = yield within(_STORE_SECONDS, reading, "the store")
        if not stored.finished or stored.error == INTERRUPTED:
            session.catalog = session.catalog if len(session.catalog) else Catalog(stored.tools)
            yield from write_interrupted(session, session.run.steps)

"""Intercepts one tool call of the host agent, whether a plan or the host's model asked for it."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from bdi_plugin import prompts
from bdi_plugin.catalog.tool import Tool
from bdi_plugin.effects import CANCELLED, Work, blocking, calling
from bdi_plugin.langgraph_compat import checkpointer
from bdi_plugin.plain_data import jsonable
from bdi_plugin.plans.steps import SUBMIT
from bdi_plugin.records.run import Call
from bdi_plugin.runtime.call_ids import key_of
from bdi_plugin.runtime.execution.durability import wait_for_checkpoint
from bdi_plugin.runtime.execution.guard import ToolCallGuard, replies_to
from bdi_plugin.runtime.execution.waves import collect_results, read_results
from bdi_plugin.runtime.loop import run_nodes
from bdi_plugin.runtime.nodes.record import note_handoff
from bdi_plugin.runtime.repeats import first_result, is_named_like_a_read
from bdi_plugin.runtime.session import Session
from bdi_plugin.runtime.snapshots import write_interrupted, write_snapshot
from bdi_plugin.runtime.state import RECORD

_YOUNG_SECONDS = 0.05
"""A run younger than this has met no real model or service, and its record soon follows."""


def call_tool(
    session: Session, tool: Tool, request: ToolCallRequest, handler: Callable[[Any], Any]
) -> Work[Any]:
    """Make a call under its guard. The session is shared with the wave's other calls."""
    deps, asked, steps = session.deps, request.tool_call, session.run.steps
    if asked["name"] == SUBMIT and request.tool is None:
        text = session.state.plan_reply
        status = "success" if text == prompts.PLAN_ACCEPTED else "error"
        return ToolMessage(text, name=SUBMIT, tool_call_id=asked["id"], status=status)
    if checkpointer() is not None and deps.run_writer:
        yield blocking(partial(deps.run_writer.resumed, session.run.id))
    at = next(
        (at for at, c in enumerate(steps) if c.status == "pending" and c.id == asked["id"]),
        len(steps),
    )
    known = steps[at] if at < len(steps) else Call(id=asked["id"] or "", tool=asked["name"])
    call = known.but(tool=asked["name"], args=jsonable(asked["args"]))
    if call.step is not None:
        yield from wait_for_checkpoint()
    guard = _guard(session, call, tool, at)
    if call != known:
        guard.edited, guard.key = True, key_of(session.run.id, call, edited=True)
    try:
        result = yield from guard.around(request, calling(handler))
    except ParentCommand as leaving:
        yield from _hand_off(session, call, leaving.args[0])
        raise
    except GraphInterrupt:
        yield from write_snapshot(_with_results(session), "waiting")
        raise
    except GraphBubbleUp:
        raise
    except CANCELLED:
        ended = _with_results(session)
        yield from write_interrupted(ended, ended.run.steps)
        raise
    except Exception as error:
        if call.step is None:
            failed = [*steps[:at], call.but(status="error", error=repr(error)), *steps[at + 1 :]]
            cause = f"`{call.tool}` raised {error!r}"
            yield from write_snapshot(session, "failed", error=cause, steps=failed)
        raise
    if isinstance(result, Command) and result.graph == Command.PARENT:
        yield from _hand_off(session, call, result)
    else:
        yield from _keep(session, list(replies_to(result, call.id)))
    return result


def _keep(session: Session, replies: list[ToolMessage]) -> Work[None]:
    """Note a call's result, and store the run if that ends a wave with a write in it.

    A stream can be closed before the next node, and then nothing of ours runs again.
    """
    returned = session.deps.returned.setdefault(session.run.id, [])
    returned += replies
    wave = [call.tool for call in session.run.steps if call.status == "pending"]
    ended = len(returned) >= len(wave) and any(map(session.catalog.writes, wave))
    if ended and time.time() - session.run.created > _YOUNG_SECONDS:
        yield from write_snapshot(_with_results(session), "running")


def _guard(session: Session, call: Call, tool: Tool, at: int) -> ToolCallGuard:
    deps, run = session.deps, session.run
    guard = ToolCallGuard(call, tool, key_of(run.id, call), slots=deps.catalogs.slots(tool))
    guard.observe = partial(deps.observed.__setitem__, (run.id, call.id))
    if run.mode == "plan":
        # For budgets, only the calls before this one in its wave count as already made.
        made = [c for n, c in enumerate(run.steps) if n < at or c.status != "pending"]
        context = session.context(calls=made)
        guard.before = partial(deps.step_hooks.before, context=context)
        guard.after = partial(deps.step_hooks.after, context=context)
        # A host that looks something up again wants a fresh result, declared read-only or not.
        if call.step is None and not is_named_like_a_read(call.tool):
            first = first_result(call.tool, call.args, made, session.catalog, _is_new)
            guard.first = first if first and first.step and first.status == "ok" else None
    return guard


def _is_new(first: Call, later: Call) -> bool:
    """Return whether a write was decided on after the plan that made the first one."""
    return later.step is None or later.revision > first.revision


def _with_results(session: Session) -> Session:
    """Return a copy of the session, with the results that this wave's calls have returned."""
    own = Session(session.deps, session.state.model_copy(), session.catalog)
    own.messages = session.messages
    read_results(own, session.deps.returned.get(session.run.id, []), partly=True)
    return own


def _hand_off(session: Session, call: Call, command: Any) -> Work[None]:
    """Record the run when a tool hands off to the parent graph, as `after_agent` won't run."""
    reply = next(replies_to(command, call.id), ToolMessage("Done", tool_call_id=call.id))
    ended = Session(session.deps, session.state.model_copy(deep=True), session.catalog)
    ended.messages = session.messages
    collect_results(ended, [*session.deps.returned.get(session.run.id, ()), reply])
    if call.step is not None:
        note_handoff(ended)
    yield from run_nodes(RECORD, ended)

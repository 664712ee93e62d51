"""The middleware's executor: sends a plan through the host in waves, each one message of calls.

That is slower than starting each step by itself, but it is the only way that the host's approvals
and tool wrappers see every call.
"""

from collections.abc import Sequence

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from bdi_plugin.effects import Work, together
from bdi_plugin.plain_data import jsonable
from bdi_plugin.plans.steps import LLM
from bdi_plugin.records.run import Call
from bdi_plugin.records.tool_results import with_outcome
from bdi_plugin.runtime.events import emit_event
from bdi_plugin.runtime.execution.model_step import run_model_step
from bdi_plugin.runtime.schedule import outcome_of
from bdi_plugin.runtime.session import Session


def next_wave(session: Session) -> Work[list[Call]]:
    """Return the calls for the host to make next, or none once every step has an outcome."""
    state, plan = session.state, session.plan
    while len(state.outcomes) < len(plan.steps):
        ready = _prepare(session)
        model_calls = [call for call in ready if call.tool == LLM]
        # The host stops after a wave of nothing but `return_direct` tools, so they go last.
        wave = model_calls or [call for call in ready if not _is_direct(session, call)] or ready
        if not wave:
            continue
        state.waves += 1
        chosen = {call.step for call in wave}
        calls = [
            c.but(wave=state.waves, reasoning=state.reasoning) for c in ready if c.step in chosen
        ]
        state.reasoning = ""
        for call in calls:
            emit_event(session.run.id, "step_started", step=call.step, tool=call.tool)
        if model_calls:
            calls = yield from _run_model_steps(session, calls)
        session.add_calls(calls)
        if pending := [call for call in calls if call.status == "pending"]:
            return pending
        _settle(session, calls)
    return []


def _prepare(session: Session) -> list[Call]:
    """Settle the steps that need no call, and list the calls of those that are ready."""
    plan, outcomes = session.plan, session.state.outcomes
    schedule, results = session.schedule(), session.results()
    fanned = sum(call.item is not None for call in session.run.steps)
    ready: list[Call] = []
    for step in (plan.steps[at] for at in plan.graph.order):
        if step.id in outcomes or any(name not in outcomes for name in step.depends_on):
            continue
        prepared = schedule.prepare(step, outcomes, results, fanned)
        if isinstance(prepared, str) or not prepared:
            outcomes[step.id] = prepared if isinstance(prepared, str) else "done"
            if not isinstance(prepared, str):
                results[step.id] = []
            emit_event(
                session.run.id,
                "step_finished",
                step=step.id,
                tool=step.tool,
                outcome=outcomes[step.id],
            )
        else:
            ready += prepared
            fanned += len(prepared) * (step.each is not None)
    return ready


def _is_direct(session: Session, call: Call) -> bool:
    tool = session.catalog.get(call.tool)
    return bool(tool and tool.runnable and tool.runnable.return_direct)


def _run_model_steps(session: Session, calls: list[Call]) -> Work[list[Call]]:
    vetted: list[Call] = []
    for call in calls:
        context = session.context(calls=[*session.run.steps, *vetted])
        reason = session.deps.step_hooks.before(call, context) if call.status == "pending" else None
        vetted.append(call.but(status="vetoed", error=reason) if reason else call)
    made = yield together(
        [run_model_step(c, session.answer_model) for c in vetted if c.status == "pending"]
    )
    for _, turn in made:
        if turn:
            session.add_turn(turn)
    done = {call.id: call for call, _ in made}
    return [done.get(call.id, call) for call in vetted]


def collect_results(session: Session, messages: Sequence[BaseMessage]) -> None:
    """Read the last wave's results from the messages, whether the plan or the host made it."""
    waiting = [call for call in session.run.steps if call.status == "pending"]
    if not waiting:
        return
    ids = {call.id for call in waiting}
    replies: list[ToolMessage] = []
    asked = {}
    for message in reversed(messages):
        if isinstance(message, ToolMessage):
            replies.insert(0, message)
        elif isinstance(message, AIMessage) and any(
            (c["id"] or "") in ids for c in message.tool_calls
        ):
            asked = (
                {call["id"]: call for call in message.tool_calls}
                if len(ids) == len(waiting)
                else {}
            )
            break

    def outcome(call: Call) -> Call:
        if call.status != "pending":
            return call
        if edited := asked.get(call.id):
            call = call.but(tool=edited["name"], args=jsonable(edited["args"]))
        at = next((at for at, reply in enumerate(replies) if reply.tool_call_id == call.id), None)
        reply, seen = None if at is None else replies.pop(at), (session.run.id, call.id)
        return with_outcome(
            call, reply, session.catalog.get(call.tool), session.deps.reached.get(seen)
        )

    session.amend(steps=[outcome(call) for call in session.run.steps])
    _settle(session, [call for call in session.run.steps if call.wave == waiting[0].wave])


def _settle(session: Session, calls: Sequence[Call]) -> None:
    for name in dict.fromkeys(call.step for call in calls if call.step):
        outcome = session.state.outcomes[name] = outcome_of([c for c in calls if c.step == name])
        emit_event(
            session.run.id,
            "step_finished",
            step=name,
            tool=session.plan.by_id[name].tool,
            outcome=outcome,
        )

"""The middleware's executor: sends a plan through the host in waves, each one message of calls.

That is slower than starting each step by itself, but it is the only way that the host's approvals
and tool wrappers see every call.
"""

from collections import Counter
from collections.abc import Sequence

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from bdi_plugin.effects import Work, together
from bdi_plugin.plain_data import jsonable
from bdi_plugin.plans.steps import LLM
from bdi_plugin.records.run import Call
from bdi_plugin.records.tool_results import result_from, with_outcome
from bdi_plugin.runtime.events import emit_event
from bdi_plugin.runtime.execution.model_step import run_model_step
from bdi_plugin.runtime.schedule import Outcome, outcome_of
from bdi_plugin.runtime.session import Session

MOST_CALLS = 128
"""The most calls that OpenAI accepts in one message."""


def next_wave(session: Session, most: int, *, model_steps: bool = True) -> Work[list[Call]]:
    """Return up to `most` calls for the host to make next, or none once every step has an outcome.

    Without `model_steps`, it also returns none if a `bdi.llm` step comes first.
    """
    state = session.state
    while ready := ready_calls(session):
        model_calls = [call for call in ready if call.tool == LLM]
        if model_calls and not model_steps:
            break
        chosen = model_calls or _fitting(session, ready, most)
        state.waves += 1
        calls = [call.but(wave=state.waves, reasoning=state.reasoning) for call in chosen]
        state.reasoning = ""
        left = Counter(call.step for call in ready) - Counter(call.step for call in calls)
        state.unfinished_loops = {name for name in left if name}
        for call in calls:
            emit_event(session.run.id, "step_started", step=call.step, tool=call.tool)
        if model_calls:
            calls = yield from _run_model_steps(session, calls)
        session.add_calls(calls)
        if pending := [call for call in calls if call.status == "pending"]:
            return pending
        _settle(session, calls)
    return []


def _fitting(session: Session, ready: list[Call], most: int) -> list[Call]:
    """Choose the calls of one wave. A tool that cannot run beside itself gets one of them."""
    chosen: list[Call] = []
    sent = Counter[str]()
    for call in ready:
        if call.status == "pending":
            if sent.total() == most or (sent[call.tool] and session.catalog[call.tool].runs_alone):
                continue
            sent[call.tool] += 1
        chosen.append(call)
    return chosen


def ready_calls(session: Session) -> list[Call]:
    """Settle the steps that need no call, and list the calls that can be made now."""
    plan, outcomes = session.plan, session.state.outcomes
    if len(outcomes) == len(plan.steps):
        return []
    schedule, results = session.schedule(), session.results()
    fanned = Counter(call.step for call in session.run.steps if call.item is not None)
    made = {(call.step, call.item) for call in session.run.steps}
    ready: list[Call] = []
    for step in (plan.steps[at] for at in plan.graph.order):
        if step.id in outcomes or any(name not in outcomes for name in step.depends_on):
            continue
        prepared = schedule.prepare(step, outcomes, results, fanned.total() - fanned[step.id])
        if isinstance(prepared, str):
            _finish_step(session, step.id, prepared)
        elif left := [call for call in prepared if (step.id, call.item) not in made]:
            ready += left
            fanned[step.id] = len(prepared) * (step.each is not None)
        else:
            own = [call for call in session.run.steps if call.step == step.id]
            results[step.id] = result_from(step, own)
            _finish_step(session, step.id, outcome_of(own))
    return ready


def _run_model_steps(session: Session, calls: list[Call]) -> Work[list[Call]]:
    vetted: list[Call] = []
    for call in calls:
        context = session.context(calls=[*session.run.steps, *vetted])
        if call.status == "pending":
            call = session.deps.step_hooks.before(call, context).applied_to(call)
        vetted.append(call)
    made = yield together([run_model_step(c, session) for c in vetted if c.status == "pending"])
    for _, turn in made:
        if turn:
            session.add_turn(turn)
    done = {call.id: call for call, _ in made}
    return [done.get(call.id, call) for call in vetted]


def collect_results(session: Session, messages: Sequence[BaseMessage]) -> None:
    """Read the last wave's results from the messages, whether the plan or the host made it."""
    waiting = [call for call in session.run.steps if call.status == "pending"]
    if waiting:
        read_results(session, messages)
        _settle(session, [call for call in session.run.steps if call.wave == waiting[0].wave])


def read_results(
    session: Session, messages: Sequence[BaseMessage], *, partly: bool = False
) -> None:
    """Give each pending call its result. If `partly`, one that has none yet stays pending."""
    waiting = [call for call in session.run.steps if call.status == "pending"]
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
        if (edited := asked.get(call.id)) and not call.same_as(edited["name"], edited["args"]):
            call = call.but(tool=edited["name"], args=jsonable(edited["args"]))
        at = next((at for at, reply in enumerate(replies) if reply.tool_call_id == call.id), None)
        if at is None and partly:
            return call
        reply = None if at is None else replies.pop(at)
        observed = session.deps.observed.get((session.run.id, call.id))
        return with_outcome(call, reply, session.catalog.get(call.tool), observed)

    session.amend(steps=[outcome(call) for call in session.run.steps])


def _settle(session: Session, calls: Sequence[Call]) -> None:
    for name in dict.fromkeys(call.step for call in calls if call.step):
        if name not in session.state.unfinished_loops:
            _finish_step(
                session, name, outcome_of([c for c in session.run.steps if c.step == name])
            )


def _finish_step(session: Session, name: str, outcome: Outcome) -> None:
    session.state.outcomes[name], tool = outcome, session.plan.by_id[name].tool
    emit_event(session.run.id, "step_finished", step=name, tool=tool, outcome=outcome)

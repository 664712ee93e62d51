"""The plan node: builds each open draft's prompt and calls the planner."""

import time
from typing import Any, Literal

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage

from bdi_plugin.effects import NO_STREAM, Effect, Work, invoking, within
from bdi_plugin.prompts import subgoal_text
from bdi_plugin.records.messages import to_langchain
from bdi_plugin.records.run import Message
from bdi_plugin.runtime.briefing import briefing_for, run_details
from bdi_plugin.runtime.planning_request import NEXT_KEY, PLANNING_KEY, PlanningRequest
from bdi_plugin.runtime.replies import take_reply
from bdi_plugin.runtime.session import Session
from bdi_plugin.runtime.state import ANSWER, VERIFY, Draft
from bdi_plugin.runtime.tracing import trace_host_plan


def plan(session: Session) -> Work[Literal["bdi_verify"]]:
    drafts = [draft for draft in session.state.drafts if draft.text is None]
    if len(session.run.turns) + len(drafts) > session.settings.limits.turns:
        session.give_up(
            f"the run has reached its limit of {session.settings.limits.turns} model calls"
        )
        return VERIFY
    # A retry lists more tools, in case the last attempt failed for lack of one.
    briefing = yield from briefing_for(session, wider=any(draft.attempts for draft in drafts))
    run, rest = session.run, run_details(session, session.run.instructions)
    opening = [
        Message(role="system", content=f"\n\n{rest}"),
        *run.history,
        Message(role="user", content=run.request),
    ]
    sent = [
        _messages(session, draft, briefing + opening[0].content, opening[1:]) for draft in drafts
    ]
    planner = session.answer_model if session.state.handed_over else session.planner
    started = time.perf_counter()
    if len(sent) == 1:
        asking = invoking(planner, sent[0], NO_STREAM)
    else:
        config = {**NO_STREAM, "max_concurrency": min(len(sent), 32)}
        asking = Effect(lambda: planner.batch(sent, config), lambda: planner.abatch(sent, config))
    replies = yield within(session.settings.limits.planner_seconds, asking, "the planner")
    replies = [replies] if len(sent) == 1 else replies
    for draft, reply in zip(drafts, replies, strict=True):
        fields: dict[str, Any] = {"briefing": briefing, "prompt": [*opening, *draft.exchange]}
        if following := reply.response_metadata.get(NEXT_KEY):
            fields = {"kind": "stage"}  # A staged planner did not read this prompt.
        take_reply(session, draft, reply, planner, time.perf_counter() - started, **fields)
        session.state.staged = following == "stage"
        if following == "host" and draft.subgoal:
            session.give_up("the planner left a subgoal unplanned")
        elif following == "host" and not session.has_host:
            _hand_over(session, reply.response_metadata.get("handover"))
    return VERIFY


def take_host_plan(
    session: Session, draft: Draft, reply: BaseMessage, seconds: float, briefing: str
) -> Literal["bdi_verify"]:
    """Do the plan node's work when the host's own model has submitted a plan."""
    state = session.state
    state.replans += not state.drafts and session.run.plan is not None
    state.drafts = [draft]
    session.amend(planned_by="host")
    take_reply(
        session, draft, reply, session.planner, seconds, briefing=briefing, prompt=draft.exchange[:]
    )
    trace_host_plan(session.run)
    return VERIFY


def skip_planning(session: Session) -> Literal["bdi_answer"]:
    """Go straight to the answer, when the host has no tools or has replied without a plan."""
    session.state.drafts = []
    return ANSWER


def _hand_over(session: Session, reason: str | None) -> None:
    """Make the answer model plan the rest of the run, since there is no host agent to take over."""
    if session.answer_model is session.planner:
        session.give_up(f"the planner cannot go on ({reason}), and there is no answer_model")
    else:
        session.state.staged = session.state.handed_over = True


def _messages(
    session: Session, draft: Draft, system: str, said: list[Message]
) -> list[BaseMessage]:
    """Build a draft's prompt. Its system message also carries the request as typed values."""
    deps, subgoal = session.deps, ""
    if draft.subgoal:
        step = session.plan.by_id[draft.subgoal]
        subgoal = subgoal_text(session.schedule().arguments(step, session.results()))
    planning = PlanningRequest(
        session.run,
        session.catalog,
        deps.catalogs.views(session.catalog).outline,
        stepwise=session.settings.stepwise,
        store=deps.run_writer.store if deps.run_writer else None,
        thread=session.thread,
        subgoal=subgoal,
        attempts=draft.exchange[2 if subgoal else 0 :],
    )
    messages = to_langchain([*said, *draft.exchange])
    if session.content:
        messages[len(said) - 1] = HumanMessage(session.content)
    return [SystemMessage(system, response_metadata={PLANNING_KEY: planning}), *messages]

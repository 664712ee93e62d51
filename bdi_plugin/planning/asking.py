"""The plan stage: builds each open draft's prompt and calls the planner."""

import time
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage

from bdi_plugin.catalog.facts import Literal, show
from bdi_plugin.execution.effects import Effect, Work, blocking, invoking
from bdi_plugin.planning import prompt
from bdi_plugin.planning.conversation import plan_in, to_langchain, turn_of
from bdi_plugin.planning.occasion import KEY, NEXT, Occasion
from bdi_plugin.planning.session import Draft, Session
from bdi_plugin.plans.plan import Plan
from bdi_plugin.store.records import Message

QUIET: Any = {"tags": ["nostream"]}
"""Keeps a call's tokens out of the user's stream. Callbacks still see it."""


_NOTHING_LEARNED: dict[str, Any] = {}


def plan(session: Session) -> Work[None]:
    drafts = [draft for draft in session.progress.drafts if draft.text is None]
    if len(session.run.turns) + len(drafts) > session.loop.limits.turns:
        session.give_up(f"the run has reached its limit of {session.loop.limits.turns} model calls")
        return
    # A tool that narrowing left out may be why the last attempt failed.
    briefing = yield from brief(session, host=False, wider=any(draft.attempts for draft in drafts))
    run, rest = session.run, particulars(session, session.run.instructions)
    opening = [
        Message(role="system", content=f"\n\n{rest}"),
        *run.history,
        Message(role="user", content=run.request),
    ]
    prompts = [
        _sent(session, draft, briefing + opening[0].content, opening[1:]) for draft in drafts
    ]
    planner = session.writer if session.progress.handed_over else session.planner
    started = time.perf_counter()
    if len(prompts) == 1:
        replies = [(yield invoking(planner, prompts[0], QUIET))]
    else:
        config = {**QUIET, "max_concurrency": min(len(prompts), 32)}
        replies = yield Effect(
            lambda: planner.batch(prompts, config), lambda: planner.abatch(prompts, config)
        )
    for draft, reply in zip(drafts, replies, strict=True):
        fields: dict[str, Any] = {"briefing": briefing, "prompt": [*opening, *draft.exchange]}
        if following := reply.response_metadata.get(NEXT):
            fields = {"kind": "stage"}  # It did not read this prompt.
        take(session, draft, reply, planner, time.perf_counter() - started, **fields)
        session.progress.staged = following == "stage"
        if following == "host" and draft.subgoal:
            session.give_up("the planner left a subgoal unplanned")
        elif following == "host" and not session.has_host:
            _hand_over(session, reply.response_metadata.get("handover"))


def _hand_over(session: Session, reason: str | None) -> None:
    """With no host agent, the answer model plans whatever the planner leaves."""
    if session.writer is session.planner:
        session.give_up(f"the planner cannot go on ({reason}), and there is no answer_model")
    else:
        session.progress.staged = session.progress.handed_over = True


def take(
    session: Session, draft: Draft, reply: BaseMessage, model: Any, seconds: float, **fields: Any
) -> None:
    """Make a reply the draft's next attempt, and log the turn."""
    draft.text, draft.fault = plan_in(reply, session.loop.limits)
    fields = {"kind": "retry" if draft.attempts else draft.kind, **fields}
    output = draft.text[: session.loop.limits.plan_bytes]
    turn = turn_of(reply, model, seconds, subgoal=draft.subgoal, output=output, **fields)
    draft.turn = session.add_turn(turn)
    draft.attempts += 1


def particulars(session: Session, instructions: str) -> str:
    progress = session.progress
    facts = {
        "Facts at the start": [show(fact) for fact in progress.beliefs[: prompt.MOST_FACTS]],
        "The plan must end with": [str(Literal(*one)) for one in progress.goal],
    }
    if session.run.history and progress.seen:
        instructions = f"{instructions}\n\n{prompt.EARLIER_RESULTS}".lstrip()
    return prompt.particulars(instructions, progress.examples, progress.motifs, facts)


def brief(session: Session, *, host: bool, wider: bool = False) -> Work[str]:
    """The stable start of the system message."""
    loop, namespace = session.loop, session.run.namespace
    box = loop.toolbox(session.catalog)
    learned = loop.journal.learned(namespace) if loop.journal else _NOTHING_LEARNED
    tools = [tool for tool in box.catalog if loop.policy is None or loop.policy.permits(tool.name)]
    narrowed = len(tools) > (count := loop.max_tools * (3 if wider else 1))
    if narrowed:
        useful = {step.tool for _, text in session.examples for step in Plan.parse(text).steps}
        asked = " ".join([*(m.content for m in session.run.history[-2:]), session.run.request])
        tools = yield blocking(partial(box.narrower.choose, asked, count, useful, tools))
    elif (known := box.briefings.get((host, namespace))) and known[0] is learned:
        return known[1]
    text = (
        prompt.host_briefing(tools, learned)
        if host
        else prompt.briefing(tools, learned, stepwise=loop.stepwise)
    )
    if not narrowed and len(box.briefings) < 1024:
        box.briefings[host, namespace] = (learned, text)
    return text


def _sent(session: Session, draft: Draft, system: str, said: list[Message]) -> list[BaseMessage]:
    loop, catalog = session.loop, session.catalog
    store = loop.journal.store if loop.journal else None
    outline = loop.toolbox(catalog).outline
    occasion = Occasion(session.run, catalog, outline, loop.stepwise, store, session.thread)
    messages = to_langchain([*said, *draft.exchange])
    if session.content:
        messages[len(said) - 1] = HumanMessage(session.content)
    return [SystemMessage(system, response_metadata={KEY: occasion}), *messages]

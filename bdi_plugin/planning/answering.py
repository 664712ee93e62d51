"""The answer stage of a whole agent, and model steps: the two places where a model writes prose."""

import json
import re
import time
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.utils.json import parse_json_markdown
from langgraph.errors import GraphBubbleUp

from bdi_plugin.execution.effects import Work, invoking
from bdi_plugin.plain_data import jsonable
from bdi_plugin.planning import prompt
from bdi_plugin.planning.asking import QUIET
from bdi_plugin.planning.conversation import text_of, turn_of
from bdi_plugin.planning.session import Session
from bdi_plugin.plans.plan import CONTROL, LLM
from bdi_plugin.plans.values import as_text
from bdi_plugin.store.records import Call, Message, Turn


def answer(session: Session) -> Work[None]:
    run, question = session.run, session.progress.question
    last = session.catalog.get(run.steps[-1].tool) if run.steps else None
    if question is not None:
        reply = AIMessage(question)
    elif not session.answers:
        return
    elif run.error and not _only_chatted(session):
        done = ", ".join(dict.fromkeys(call.tool for call in run.steps if call.status == "ok"))
        reply = AIMessage(
            f"I could not finish this: {run.error}. "
            + (f"Done: {done}." if done else "Nothing was done.")
        )
    elif last and last.runnable and last.runnable.return_direct:
        session.amend(answer=as_text(run.steps[-1].result))
        return
    else:
        started = time.perf_counter()
        system = [SystemMessage(session.system_prompt)] if session.system_prompt else []
        reply = yield invoking(session.writer, [*system, *session.messages, *unseen(session)])
        session.add_turn(
            turn_of(reply, session.writer, time.perf_counter() - started, kind="answer")
        )
        # No text in an answer is ever run, and a call left unanswered would spoil the history.
        reply = (
            reply.model_copy(update={"tool_calls": []})
            if getattr(reply, "tool_calls", None)
            else reply
        )
    session.amend(answer=text_of(reply))
    session.new_messages.append(reply)


def unseen(session: Session) -> list[BaseMessage]:
    """What the author of the answer should know, and the history of calls does not show."""
    used = {name for step in session.plan.steps for name in step.inputs}
    lines = [
        f"- {call.args['prompt']}: {as_text(call.result)}"
        if call.succeeded
        else f"- `{call.tool}`: {call.error}"
        for call in session.run.steps
        if (call.tool == LLM and call.step not in used)
        or (call.status == "vetoed" and not call.args)
    ]
    lines += [
        f"- `{step.tool}` was not called, because its condition did not hold"
        for step in session.plan.steps
        if session.progress.outcomes.get(step.id) == "skipped" and step.tool not in CONTROL
    ]
    return (
        [HumanMessage("\n".join(["Notes on those calls, not from the user:", *lines]))]
        if lines
        else []
    )


def _only_chatted(session: Session) -> bool:
    """Whether the planner took the request for conversation, and never tried to call anything."""
    outputs = [turn.output for turn in session.run.turns]
    prose = bool(outputs) and all(
        text.strip() and not re.search(r"\w\(|[={]", text) for text in outputs
    )
    return prose and not session.run.steps


def model_step(call: Call, model: Any) -> Work[tuple[Call, Turn | None]]:
    """Carry out a `bdi.llm` step. Its result is data, like any tool's."""
    asked, started, clock = prompt.model_step(call.args), time.time(), time.perf_counter()
    turn = None
    try:
        reply: BaseMessage = yield invoking(model, [HumanMessage(asked)], QUIET)
        sent = [Message(role="user", content=asked)]
        turn = turn_of(reply, model, time.perf_counter() - clock, kind="llm", prompt=sent)
        call = call.but(status="ok", result=_fields(turn.output, call.args.get("fields")))
    except GraphBubbleUp:
        raise
    except Exception as error:
        call = call.but(status="error", error=f"the model step failed: {error}")
    return call.but(started=started, seconds=time.perf_counter() - clock), turn


def _fields(text: str, fields: list[str] | None) -> Any:
    if not fields:
        return text.strip()
    found = parse_json_markdown(text, parser=json.loads)
    if missing := [name for name in fields if not isinstance(found, dict) or name not in found]:
        raise ValueError(f"its reply lacks {', '.join(missing)}")
    return jsonable({name: found[name] for name in fields})

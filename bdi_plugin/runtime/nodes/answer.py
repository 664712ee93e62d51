"""The answer node: writes the reply of an agent that `BDI.compile` made."""

import re
import time
from typing import Literal

from langchain_core.messages import AIMessage, SystemMessage

from bdi_plugin.effects import Work, invoking
from bdi_plugin.plans.values import as_text
from bdi_plugin.records.messages import text_of
from bdi_plugin.runtime.notes import marked, note_on_calls, with_notes
from bdi_plugin.runtime.replies import turn_of
from bdi_plugin.runtime.session import Session
from bdi_plugin.runtime.state import RECORD


def answer(session: Session) -> Work[Literal["bdi_record"]]:
    run, question = session.run, session.state.question
    last = session.catalog.get(run.steps[-1].tool) if run.steps else None
    if question is not None:
        reply = AIMessage(question)
    elif not session.answers:
        return RECORD
    elif run.error and not _only_chatted(session):
        done = ", ".join(dict.fromkeys(call.tool for call in run.steps if call.status == "ok"))
        reply = AIMessage(
            f"I could not finish this: {run.error}. "
            + (f"Done: {done}." if done else "Nothing was done.")
        )
    elif last and last.runnable and last.runnable.return_direct:
        session.amend(answer=as_text(run.steps[-1].result))
        return RECORD
    else:
        started = time.perf_counter()
        system = [SystemMessage(session.system_prompt)] if session.system_prompt else []
        note = note_on_calls(session)
        sent = [*system, *with_notes(session.messages, note)]
        reply = marked((yield invoking(session.answer_model, sent)), note=note)
        session.add_turn(
            turn_of(reply, session.answer_model, time.perf_counter() - started, kind="answer")
        )
        # No text in an answer is ever run, and a call left unanswered would spoil the history.
        reply = (
            reply.model_copy(update={"tool_calls": []})
            if getattr(reply, "tool_calls", None)
            else reply
        )
    session.amend(answer=text_of(reply))
    session.new_messages.append(reply)
    return RECORD


def _only_chatted(session: Session) -> bool:
    """Return whether the planner replied only in prose, and never tried to call a tool."""
    outputs = [turn.output for turn in session.run.turns]
    prose = bool(outputs) and all(
        text.strip() and not re.search(r"\w\(|[={]", text) for text in outputs
    )
    return prose and not session.run.steps

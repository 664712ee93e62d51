"""Carries out `bdi.llm` steps, in which a model takes the place of a tool."""

import json
import time
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.utils.json import parse_json_markdown
from langgraph.errors import GraphBubbleUp

from bdi_plugin import prompts
from bdi_plugin.effects import Work
from bdi_plugin.plain_data import jsonable
from bdi_plugin.records.run import Call, Message, Turn
from bdi_plugin.runtime.replies import turn_of, why_stopped
from bdi_plugin.runtime.session import Session


def run_model_step(call: Call, session: Session) -> Work[tuple[Call, Turn | None]]:
    """Carry out a `bdi.llm` step. Its result is data, like any tool's."""
    asked, started, clock = prompts.model_step(call.args), time.time(), time.perf_counter()
    turn = None
    try:
        reply: BaseMessage = yield session.call_model([HumanMessage(asked)])
        sent, seconds = [Message(role="user", content=asked)], time.perf_counter() - clock
        turn = turn_of(reply, session.answer_model, seconds, kind="llm", prompt=sent)
        if stop := why_stopped(reply):
            raise ValueError(f"its reply was {stop}")
        call = call.but(status="ok", result=_fields(turn.output, call.args.get("fields")))
    except GraphBubbleUp:
        raise
    except Exception as error:
        call = call.but(status="error", error=f"the model step failed: {error}")
    return call.but(started=started, seconds=time.perf_counter() - clock), turn


def _fields(text: str, fields: list[str] | None) -> Any:
    if not text.strip():
        raise ValueError("its reply is empty")
    if not fields:
        return text.strip()
    found = parse_json_markdown(text, parser=json.loads)
    if missing := [name for name in fields if not isinstance(found, dict) or name not in found]:
        raise ValueError(f"its reply lacks {', '.join(missing)}")
    return jsonable({name: found[name] for name in fields})

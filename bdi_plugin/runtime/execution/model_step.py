"""Carries out `bdi.llm` steps, in which a model takes the place of a tool."""

import json
import time
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.utils.json import parse_json_markdown
from langgraph.errors import GraphBubbleUp

from bdi_plugin import prompts
from bdi_plugin.effects import Work, invoking
from bdi_plugin.plain_data import jsonable
from bdi_plugin.records.run import Call, Message, Turn
from bdi_plugin.runtime.replies import NO_STREAM, turn_of


def run_model_step(call: Call, model: Any) -> Work[tuple[Call, Turn | None]]:
    """Carry out a `bdi.llm` step. Its result is data, like any tool's."""
    asked, started, clock = prompts.model_step(call.args), time.time(), time.perf_counter()
    turn = None
    try:
        reply: BaseMessage = yield invoking(model, [HumanMessage(asked)], NO_STREAM)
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

"""Reads the replies in which the host's model submits a plan, and builds the waves after them."""

import re
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from bdi_plugin.plans.steps import SUBMIT
from bdi_plugin.plans.text_reader import TOOL
from bdi_plugin.records.run import Call
from bdi_plugin.runtime.call_ids import id_of
from bdi_plugin.runtime.session import Session

_OPENS_A_PLAN = re.compile(rf"\s*+(?:```\w*+\s*+)?s[0-9]+ = \[?({TOOL.pattern})\(")
_REASONING = "reasoning_content"


def as_submission(reply: AIMessage, session: Session) -> tuple[AIMessage, str | None]:
    """Turn a failed attempt to submit a plan into a call that can be given a result.

    Returns the reply, and what was wrong with it if it had to be changed.
    """
    if reply.tool_calls:
        return reply, None
    broken = [call for call in reply.invalid_tool_calls if call["name"] == SUBMIT]
    as_text = session.run.offered_plans and _OPENS_A_PLAN.match(reply.text)
    if broken:
        name, plan, fault = broken[0]["id"], "", "the arguments of the call are not valid JSON"
    elif as_text and session.catalog.get(as_text[1]):
        name, plan = None, str(reply.text)
        fault = f"it came as text, which is never run; pass it to the tool {SUBMIT}"
    else:
        return reply, None
    name = name or id_of(session.run.id, Call(tool=SUBMIT, wave=len(session.run.turns)))
    call = {"name": SUBMIT, "args": {"plan": plan}, "id": name, "type": "tool_call"}
    return reply.model_copy(update={"tool_calls": [call], "invalid_tool_calls": []}), fault


def wave_message(calls: Sequence[Call], before: Sequence[BaseMessage]) -> AIMessage:
    """Build the message that asks for a wave of planned calls, after the messages `before` it."""
    last = next((message for message in reversed(before) if isinstance(message, AIMessage)), None)
    extra: dict[str, Any] = {}
    # Some thinking models refuse a history in which a message with calls has no reasoning.
    if last is not None and last.additional_kwargs.get(_REASONING):
        extra[_REASONING] = "These calls are the plan's."
    asked = [{"name": call.tool, "args": call.args, "id": call.id} for call in calls]
    return AIMessage("", tool_calls=asked, additional_kwargs=extra)

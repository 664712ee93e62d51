"""Decides whether the host's model is offered `submit_plan`. A thread keeps its first answer."""

from collections.abc import Sequence
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import AIMessage, BaseMessage

from bdi_plugin.effects import Work
from bdi_plugin.plans.steps import SUBMIT
from bdi_plugin.runtime.notes import marks_of
from bdi_plugin.runtime.savings import Savings
from bdi_plugin.runtime.session import Session

_MOST_TOOLS = 128


def is_offered(
    session: Session, request: ModelRequest[Any], key: str, savings: Savings | None
) -> Work[bool]:
    """Return whether this request gets the tool. `key` tells this agent's replies from others'."""
    replies = [message for message in reversed(request.messages) if isinstance(message, AIMessage)]
    for marks in map(marks_of, replies):
        if marks.get("agent") == key:
            return bool(marks.get("offered"))
    if session.run.mode != "plan" or not len(session.catalog) or _has_no_room(request):
        return False
    if SUBMIT in session.catalog:
        session.give_up(f"the agent has a tool of its own named {SUBMIT}")
        return False
    # A client may have dropped the marks, but not the calls.
    if any(call["name"] == SUBMIT for reply in replies for call in reply.tool_calls):
        return True
    if _began_without_us(replies):
        return False
    reason = (yield from savings.why_not(key)) if savings else ""
    if reason:
        session.amend(offer_withdrawn=reason)
        session.deps.warn_once("savings", f"New threads are not offered {SUBMIT}, because {reason}")
    return not reason


def _has_no_room(request: ModelRequest[Any]) -> bool:
    """Return whether one more tool would pass OpenAI's limit, which the agent keeps by itself."""
    schemas = getattr(request.response_format, "schema_specs", [request.response_format])
    return (
        len(request.tools) <= _MOST_TOOLS <= len(request.tools) + len(list(filter(None, schemas)))
    )


def _began_without_us(replies: Sequence[BaseMessage]) -> bool:
    """Return whether the thread has signed thinking that is bound to a request without the tool."""
    return any(
        isinstance(block, dict)
        and (block.get("signature") or "signature" in block.get("extras", ()))
        for reply in replies
        if reply.response_metadata and not marks_of(reply) and isinstance(reply.content, list)
        for block in reply.content
    )

"""Reads the request of a run, and the history before it, from LangChain's messages."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from bdi_plugin import prompts
from bdi_plugin.plain_data import jsonable
from bdi_plugin.plans.steps import SUBMIT
from bdi_plugin.records.messages import text_of
from bdi_plugin.records.run import Call, Message
from bdi_plugin.records.tool_results import with_outcome


class UserRequest(NamedTuple):
    """The user's latest request, with the system prompt and the conversation around it."""

    instructions: str
    history: list[Message]
    request: str
    seen: list[str]
    """The names of the tools whose results appear in the messages."""
    content: Any = None
    """The request's content blocks, or None if it was a plain string."""
    since: str = ""
    """The messages that another agent added after the request, as text."""
    calls: Sequence[Call] = ()
    """The successful tool calls in those later messages."""


def read_request(messages: Sequence[BaseMessage]) -> UserRequest:
    """Take the last human message as the request. Earlier calls and results become text."""
    messages = _without_submissions(messages)
    last = max((at for at, m in enumerate(messages) if m.type == "human"), default=len(messages))
    names = {c["id"]: c["name"] for m in messages if isinstance(m, AIMessage) for c in m.tool_calls}
    request, later = messages[last] if last < len(messages) else None, messages[last + 1 :]
    results = {
        m.tool_call_id: m for m in later if isinstance(m, ToolMessage) and m.status != "error"
    }
    return UserRequest(
        "\n\n".join(text_of(m) for m in messages if m.type == "system"),
        _as_text(messages[:last])[-prompts.MOST_MESSAGES :],
        text_of(request) if request else "",
        [names.get(m.tool_call_id) or m.name or "" for m in messages if isinstance(m, ToolMessage)],
        request.content if request and not isinstance(request.content, str) else None,
        "\n".join(message.content for message in _as_text(later)),
        [
            with_outcome(
                Call(tool=c["name"], args=jsonable(c["args"])), results[c["id"] or ""], None
            )
            for m in later
            if isinstance(m, AIMessage)
            for c in m.tool_calls
            if c["id"] in results
        ],
    )


def _without_submissions(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Leave out the calls of `submit_plan` and their results. The calls that it led to remain."""
    kept: list[BaseMessage] = []
    ids: set[str | None] = set()
    for message in messages:
        if isinstance(message, AIMessage):
            ids = {call["id"] for call in message.tool_calls if call["name"] == SUBMIT}
            calls = [call for call in message.tool_calls if call["name"] != SUBMIT]
            message = message.model_copy(update={"tool_calls": calls}) if ids else message
        if not (isinstance(message, ToolMessage) and message.tool_call_id in ids):
            kept.append(message)
    return kept


def _as_text(messages: Sequence[BaseMessage]) -> list[Message]:
    history: list[Message] = []
    for message in messages:
        lines = [text_of(message)]
        if isinstance(message, ToolMessage):
            lines = [prompts.past_result(lines[0])]
        elif isinstance(message, AIMessage):
            lines += [prompts.past_call(call["name"], call["args"]) for call in message.tool_calls]
        if message.type != "system" and (text := "\n".join(filter(None, lines))):
            if message.type == "human":
                history.append(Message(role="user", content=text))
            elif history and history[-1].role == "assistant":
                history[-1] = history[-1].but(content=f"{history[-1].content}\n{text}")
            else:
                history.append(Message(role="assistant", content=text))
    return history

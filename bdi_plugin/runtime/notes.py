"""Adds notes to what a model is sent, in such a way that later requests repeat them exactly.

Providers cache by prefix, and some refuse a request whose start has changed. A note is therefore
kept in the metadata of the reply that followed it, and is put back in the same place each time.
The conversation's own messages are never changed.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from bdi_plugin.plans.steps import CONTROL, LLM
from bdi_plugin.plans.values import as_text
from bdi_plugin.records.tool_results import NOTE
from bdi_plugin.runtime.session import Session

M = TypeVar("M", bound=BaseMessage)


def marks_of(message: BaseMessage) -> dict[str, Any]:
    """Return what was recorded on a model's reply about the request that it answered."""
    return message.response_metadata.get(NOTE) or {} if isinstance(message, AIMessage) else {}


def marked(reply: M, **marks: Any) -> M:
    marks = {name: value for name, value in marks.items() if value not in ("", [])}
    about = {**reply.response_metadata, NOTE: marks}
    return reply.model_copy(update={"response_metadata": about}) if marks else reply


def notes_in(messages: Sequence[BaseMessage]) -> str:
    return "\n".join(filter(None, (marks_of(message).get("note") for message in messages)))


def with_notes(messages: Sequence[BaseMessage], note: str = "") -> list[Any]:
    """Return the messages as a model is sent them: with each earlier note, and then a new one."""
    sent: list[BaseMessage] = []
    for message in messages:
        _attach(sent, marks_of(message).get("note"))
        sent.append(message)
    _attach(sent, note)
    return sent


def _attach(sent: list[BaseMessage], note: str | None) -> None:
    """Join a note to the last message, since Mistral allows no user's message after a result."""
    if not note:
        return
    text = f"<note>\n{note}\n</note>"
    if not sent or not isinstance(last := sent[-1], HumanMessage | ToolMessage):
        sent.append(HumanMessage(text))
        return
    # The user's own words come last, where a model attends to them best.
    order = -1 if isinstance(last, HumanMessage) else 1
    content: Any
    if isinstance(last.content, str):
        content = "\n\n".join([last.content, text][::order])
    else:
        own, added = last.content, [{"type": "text", "text": text}]
        content = [*own, *added] if order == 1 else [*added, *own]
    sent[-1] = last.model_copy(update={"content": content})


def note_on_calls(session: Session) -> str:
    """Return a note on what this turn's tool messages do not show and no note has said yet.

    It lists the unused results of model steps, and the calls that were not made.
    """
    used = {name for step in session.plan.steps for name in step.inputs}
    lines = []
    for call in session.run.steps:
        if call.tool == LLM and call.succeeded and call.step not in used:
            lines.append(f"- {call.args['prompt']}: {as_text(call.result)}")
        elif call.status == "reused":
            lines.append(f"- `{call.tool}` was not run again, as this call had been made already")
        elif call.error and call.step and (call.tool == LLM or _never_sent(call.id, session)):
            lines.append(f"- `{call.tool}`: {call.error}")
    lines += [
        f"- `{step.tool}` was not called, because its condition did not hold"
        for step in session.plan.steps
        if session.state.outcomes.get(step.id) == "skipped" and step.tool not in CONTROL
    ]
    if not lines:
        return ""
    humans = [at for at, message in enumerate(session.messages) if message.type == "human"]
    said = notes_in(session.messages[humans[-1] if humans else 0 :])
    return "\n".join(line for line in dict.fromkeys(lines) if line not in said)


def _never_sent(call_id: str, session: Session) -> bool:
    return all(getattr(m, "tool_call_id", None) != call_id for m in reversed(session.messages))

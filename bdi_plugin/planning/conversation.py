"""Between LangChain's messages and the plain text that prompts and records hold."""

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.errors import PlanSyntaxError
from bdi_plugin.execution.results import settled
from bdi_plugin.limits import Limits
from bdi_plugin.plain_data import jsonable
from bdi_plugin.planning.prompt import MOST_MESSAGES, SUBMIT, past_call, past_result
from bdi_plugin.plans.json_form import decode_literal
from bdi_plugin.plans.options import Reading
from bdi_plugin.plans.plan import CONTROL, Plan, Step, fresh_id
from bdi_plugin.plans.values import as_text
from bdi_plugin.store.records import Call, Message, Turn
from bdi_plugin.thread import Exchange, Thread

_CLASSES = {"system": SystemMessage, "user": HumanMessage, "assistant": AIMessage}
_CUT_OFF = ("length", "max_tokens", "MAX_TOKENS", "max_output_tokens")


class Conversation(NamedTuple):
    instructions: str
    history: list[Message]
    request: str
    seen: list[str]
    """The tools whose results are in it."""
    content: Any = None
    """The request as sent, if that was more than text."""
    since: str = ""
    """What has been said and done after the request, by another agent."""
    calls: Sequence[Call] = ()
    """The calls in that which succeeded."""


def text_of(message: BaseMessage) -> str:
    return str(message.text).encode(errors="replace").decode()


def read_conversation(messages: Sequence[BaseMessage]) -> Conversation:
    """The last human message is the request. Earlier calls and results become text."""
    last = max((at for at, m in enumerate(messages) if m.type == "human"), default=len(messages))
    names = {c["id"]: c["name"] for m in messages if isinstance(m, AIMessage) for c in m.tool_calls}
    request, later = messages[last] if last < len(messages) else None, messages[last + 1 :]
    results = {
        m.tool_call_id: m for m in later if isinstance(m, ToolMessage) and m.status != "error"
    }
    return Conversation(
        "\n\n".join(text_of(m) for m in messages if m.type == "system"),
        _as_text(messages[:last])[-MOST_MESSAGES:],
        text_of(request) if request else "",
        [names.get(m.tool_call_id) or m.name or "" for m in messages if isinstance(m, ToolMessage)],
        request.content if request and not isinstance(request.content, str) else None,
        "\n".join(message.content for message in _as_text(later)),
        [
            settled(Call(tool=c["name"], args=jsonable(c["args"])), results[c["id"] or ""], None)
            for m in later
            if isinstance(m, AIMessage)
            for c in m.tool_calls
            if c["id"] in results
        ],
    )


def read_thread(messages: Sequence[BaseMessage], catalog: Catalog | None = None) -> Thread:
    """The thread that these messages hold. The catalog says which results are plain text."""
    exchanges: list[Exchange] = []
    for at, message in enumerate(messages):
        if message.type == "human":
            exchanges.append(Exchange(text_of(message)))
        elif isinstance(message, AIMessage):
            last = exchanges.pop() if exchanges else Exchange("")
            calls = _calls_of(messages, at, catalog)
            said = "" if calls else "\n".join(filter(None, [last.reply, text_of(message)]))
            exchanges.append(replace(last, calls=(*last.calls, *calls), reply=said))
    instructions = "\n\n".join(text_of(m) for m in messages if m.type == "system")
    return Thread(tuple(exchanges), instructions)


def _calls_of(messages: Sequence[BaseMessage], at: int, catalog: Catalog | None) -> list[Call]:
    """The calls of one reply. Ids can recur, so only the results that follow it are its own."""
    results: list[ToolMessage] = []
    for index in range(at + 1, len(messages)):
        if isinstance(message := messages[index], AIMessage):
            break
        if isinstance(message, ToolMessage):
            results.append(message)
    calls = []
    for asked in getattr(messages[at], "tool_calls", ()):
        call = Call(id=asked["id"] or "", tool=asked["name"], args=jsonable(asked["args"]), wave=at)
        own = next((n for n, one in enumerate(results) if one.tool_call_id == call.id), None)
        tool = catalog.get(call.tool) if catalog else None
        calls.append(settled(call, None if own is None else results.pop(own), tool))
    return calls


def messages_of(thread: Thread) -> list[BaseMessage]:
    """Messages that hold a thread, as an agent that made its calls would have left them."""
    messages: list[BaseMessage] = [SystemMessage(thread.instructions)] * bool(thread.instructions)
    for exchange in thread.exchanges:
        messages.append(HumanMessage(exchange.request))
        made = (call for call in exchange.calls if call.tool not in CONTROL)
        for _, wave in groupby(made, lambda call: call.wave):
            calls = {f"call_{len(messages)}_{at}": call for at, call in enumerate(wave)}
            asked = [{"name": c.tool, "args": c.args, "id": name} for name, c in calls.items()]
            messages.append(AIMessage("", tool_calls=asked))
            messages += [
                ToolMessage(call.error, tool_call_id=name, status="error")
                if call.error
                else ToolMessage(as_text(call.result), tool_call_id=name)
                for name, call in calls.items()
            ]
        messages += [AIMessage(exchange.reply)] * bool(exchange.reply)
    return messages


def _as_text(messages: Sequence[BaseMessage]) -> list[Message]:
    history: list[Message] = []
    for message in messages:
        lines = [text_of(message)]
        if isinstance(message, ToolMessage):
            lines = [past_result(lines[0])]
        elif isinstance(message, AIMessage):
            lines += [past_call(call["name"], call["args"]) for call in message.tool_calls]
        if message.type != "system" and (text := "\n".join(filter(None, lines))):
            if message.type == "human":
                history.append(Message(role="user", content=text))
            elif history and history[-1].role == "assistant":
                history[-1] = history[-1].but(content=f"{history[-1].content}\n{text}")
            else:
                history.append(Message(role="assistant", content=text))
    return history


def to_langchain(messages: Sequence[Message]) -> list[BaseMessage]:
    return [_CLASSES[message.role](message.content) for message in messages]


def turn_of(reply: BaseMessage, model: Any, seconds: float, **fields: Any) -> Turn:
    """The record of one model call."""
    usage, about = getattr(reply, "usage_metadata", None) or {}, reply.response_metadata
    logprobs = about.get("logprobs")
    if isinstance(logprobs, dict):
        logprobs = [token["logprob"] for token in logprobs.get("content") or ()] or None
    name = about.get("model_name") or about.get("model") or getattr(model, "model_name", None)
    return Turn(
        model=name if isinstance(name, str) else type(model).__name__,
        adapter=about.get("adapter"),
        token_ids=about.get("token_ids"),
        logprobs=logprobs if isinstance(logprobs, list) else None,
        confidence=about.get("confidence"),
        handover=about.get("handover"),
        step_confidences=about.get("step_confidences"),
        input_tokens=usage.get("input_tokens", 0),
        output_tokens=usage.get("output_tokens", 0),
        seconds=seconds,
        **{"output": text_of(reply), **fields},
    )


def plan_in(reply: BaseMessage, limits: Limits) -> tuple[str, str | None]:
    """A planner's reply as plan text, and the reason if it cannot be trusted to be whole."""
    text, calls = text_of(reply), getattr(reply, "tool_calls", [])
    submitted = [call["args"].get("plan", "") for call in calls if call["name"] == SUBMIT]
    if submitted:
        given = submitted[0]
        if isinstance(given, list) and all(isinstance(line, str) for line in given):
            given = "\n".join(given)
        text = given if isinstance(given, str) else json.dumps(given, default=str)
        text = text.encode(errors="replace").decode()
    about = reply.response_metadata
    reasons = (about.get(key) for key in ("finish_reason", "stop_reason", "done_reason"))
    if about.get("status") == "incomplete" or any(reason in _CUT_OFF for reason in reasons):
        return text, "the plan is cut off at the model's token limit; write a shorter one"
    if getattr(reply, "invalid_tool_calls", None):
        return text, "the arguments of a tool call are not valid JSON"
    if submitted:
        return text, f"call {SUBMIT} once, with no other call beside it" if len(calls) > 1 else None
    try:
        return (_with_native(text, calls, limits) if calls else text), None
    except PlanSyntaxError as error:
        return text, str(error)


def _with_native(text: str, calls: list[Any], limits: Limits) -> str:
    try:
        written = Plan.parse(text, limits=limits).steps
    except PlanSyntaxError:
        written = ()
    steps = list(written)
    for call in calls:
        args = decode_literal(call["args"], Reading(limits))
        if not any((step.tool, step.args) == (call["name"], args) for step in written):
            name = fresh_id(f"s{len(steps) + 1}", {step.id for step in steps})
            steps.append(Step(name, call["name"], args))
    return Plan(tuple(steps)).to_text()

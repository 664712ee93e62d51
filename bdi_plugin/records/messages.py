"""Converts between LangChain's messages and threads."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.plain_data import jsonable
from bdi_plugin.plans.steps import CONTROL, SUBMIT
from bdi_plugin.plans.values import as_text
from bdi_plugin.records.run import Call, Message
from bdi_plugin.records.thread import Exchange, Thread
from bdi_plugin.records.tool_results import with_outcome

_CLASSES = {"system": SystemMessage, "user": HumanMessage, "assistant": AIMessage}


def text_of(message: BaseMessage) -> str:
    return str(message.text).encode(errors="replace").decode()


def read_thread(messages: Sequence[BaseMessage], catalog: Catalog | None = None) -> Thread:
    """Build a `Thread` from messages. The catalog says which tools return plain text."""
    exchanges: list[Exchange] = []
    for at, message in enumerate(messages):
        if message.type == "human":
            exchanges.append(Exchange(text_of(message)))
        elif isinstance(message, AIMessage):
            last = exchanges.pop() if exchanges else Exchange("")
            calls = _calls_of(messages, at, catalog)
            said = (
                ""
                if message.tool_calls
                else "\n".join(filter(None, [last.reply, text_of(message)]))
            )
            exchanges.append(replace(last, calls=(*last.calls, *calls), reply=said))
    instructions = "\n\n".join(text_of(m) for m in messages if m.type == "system")
    return Thread(tuple(exchanges), instructions)


def _calls_of(messages: Sequence[BaseMessage], at: int, catalog: Catalog | None) -> list[Call]:
    """Return one AI message's calls. Ids can recur, so only results before the next one count."""
    results: list[ToolMessage] = []
    for index in range(at + 1, len(messages)):
        if isinstance(message := messages[index], AIMessage):
            break
        if isinstance(message, ToolMessage):
            results.append(message)
    calls = []
    for asked in getattr(messages[at], "tool_calls", ()):
        if asked["name"] == SUBMIT and not (catalog and SUBMIT in catalog):
            continue
        call = Call(id=asked["id"] or "", tool=asked["name"], args=jsonable(asked["args"]), wave=at)
        own = next((n for n, one in enumerate(results) if one.tool_call_id == call.id), None)
        tool = catalog.get(call.tool) if catalog else None
        calls.append(with_outcome(call, None if own is None else results.pop(own), tool))
    return calls


def messages_of(thread: Thread) -> list[BaseMessage]:
    """Convert a `Thread` to the messages that an agent making its calls would have left."""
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


def to_langchain(messages: Sequence[Message]) -> list[BaseMessage]:
    return [_CLASSES[message.role](message.content) for message in messages]

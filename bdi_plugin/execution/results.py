"""Gets a tool's result back out of the message that LangChain made of it."""

import zlib
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.messages.tool import ToolOutputMixin

from bdi_plugin.catalog.tool import Tool
from bdi_plugin.plain_data import decode, jsonable
from bdi_plugin.store.records import Call

NOTE = "bdi"
"""The key in a tool message's `response_metadata` for what only the guard could see."""

TIMED_OUT = "The tool timed out"
FAILED = "The tool failed"


def value_note(message: ToolMessage, raw: list[Any]) -> dict[str, Any]:
    """What is needed to get the value back, even if a notice is later put before the content."""
    text = message.text
    note = {"length": len(text), "check": zlib.crc32(text.encode(errors="replace"))}
    if raw and isinstance(message.content, str) and not isinstance(raw[0], ToolOutputMixin):
        # Content blocks aside, LangChain writes JSON where it can and `str` where it cannot.
        # JSON objects that a tool returned as text are still read as data.
        decoded = decode(text)
        if isinstance(decoded, str) != isinstance(raw[0], str) and not isinstance(
            decoded, dict | list
        ):
            return {**note, "value": jsonable(raw[0])}
    return note


def is_structured(artifact: Any) -> bool:
    return isinstance(artifact, dict) and set(artifact) == {"structured_content"}


def structured(artifact: Any, content: Any, tool: Tool | None = None) -> Any:
    """An MCP tool's result. MCP boxes one that is not an object."""
    value = jsonable(artifact["structured_content"])
    boxed = isinstance(value, dict) and set(value) == {"result"} and value != content
    return value["result"] if boxed and not (tool and "result" in tool.gives.fields) else value


def result_of(message: ToolMessage, tool: Tool | None) -> Any:
    """What the host would see counts: if middleware has changed the content, that is the result."""
    text, note = str(message.text), message.response_metadata.get(NOTE, {})
    own = text[len(text) - note.get("length", 0) :]
    intact = "check" not in note or zlib.crc32(own.encode(errors="replace")) == note["check"]
    if intact and "value" in note:
        return note["value"]
    if intact and "check" in note:
        text = own
    artifact = message.artifact if intact else None
    if is_structured(artifact):
        return structured(artifact, decode(text), tool)
    if tool and tool.gives.kinds == frozenset({"string"}):
        return jsonable(text)
    value = decode(text) if text or isinstance(message.content, str) else message.content
    return jsonable(
        artifact if isinstance(value, str) and isinstance(artifact, dict | list) else value
    )


def settled(
    call: Call, message: ToolMessage | None, tool: Tool | None, timed_out: bool | None = False
) -> Call:
    """The call as it turned out. `timed_out` is None unless it was seen to reach its tool."""
    if message is None:
        return call.but(status="unknown", error="no result came back")
    note = message.response_metadata.get(NOTE, {})
    seen = {key: note[key] for key in ("tool", "args", "started", "seconds") if key in note}
    if message.status != "error":
        return call.but(**seen, status="ok", result=result_of(message, tool))
    text = jsonable(message.text)
    if "status" in note or text.startswith((FAILED, TIMED_OUT)):
        status = note.get("status", "timeout" if text.startswith(TIMED_OUT) else "error")
    elif timed_out is None and not note:
        # An error that no tool gave was put there by an approval step or by other middleware.
        status = "rejected"
    else:
        status = "timeout" if timed_out else "error"
    return call.but(**seen, status=status, error=text[:4000])

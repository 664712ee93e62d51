"""Recovers a tool's result and status from the `ToolMessage` that LangChain made of it."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from langchain_core.messages import ToolMessage

from bdi_plugin.catalog.tool import Tool
from bdi_plugin.plain_data import decode_json, jsonable
from bdi_plugin.plans.plan import Plan
from bdi_plugin.plans.steps import Step
from bdi_plugin.records.run import Call

NOTE = "bdi"
"""The `response_metadata` key under which `ToolCallGuard` records what it saw of a call."""

TIMED_OUT = "The tool timed out"
FAILED = "The tool failed"


def is_structured(artifact: Any) -> bool:
    return isinstance(artifact, dict) and set(artifact) == {"structured_content"}


def structured(artifact: Any, content: Any, tool: Tool | None = None) -> Any:
    """Return an MCP tool's structured result, without the wrapper MCP puts on a non-object."""
    value = jsonable(artifact["structured_content"])
    boxed = isinstance(value, dict) and set(value) == {"result"} and value != content
    return value["result"] if boxed and not (tool and "result" in tool.gives.fields) else value


def result_of(message: ToolMessage, tool: Tool | None) -> Any:
    """Return the value in a tool message. If middleware changed the content, that is the value."""
    text, note = str(message.text), message.response_metadata.get(NOTE, {})
    own = text[len(text) - note.get("length", 0) :]
    intact = "check" not in note or zlib.crc32(own.encode(errors="replace")) == note["check"]
    if intact and "value" in note:
        return note["value"]
    if intact and "check" in note:
        text = own
    artifact = message.artifact if intact else None
    if is_structured(artifact):
        return structured(artifact, decode_json(text), tool)
    if tool and tool.gives.kinds == frozenset({"string"}):
        return jsonable(text)
    value = decode_json(text) if text or isinstance(message.content, str) else message.content
    return jsonable(
        artifact if isinstance(value, str) and isinstance(artifact, dict | list) else value
    )


def with_outcome(
    call: Call, message: ToolMessage | None, tool: Tool | None, timed_out: bool | None = False
) -> Call:
    """Return the call with the status and the result or error that its `ToolMessage` gives.

    `timed_out` is None if the call was not seen to reach its tool.
    """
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


def result_from(step: Step, calls: Sequence[Call]) -> Any:
    """Return a step's result: that of its one call, or the list of a loop's."""
    if step.each is None:
        return calls[0].result
    return [call.result for call in sorted(calls, key=lambda call: call.item or 0)]


def results_by_step(plan: Plan, calls: Iterable[Call]) -> dict[str, Any]:
    """Return the result of each step of a plan whose calls have been made."""
    made = defaultdict(list)
    for call in calls:
        made[call.step].append(call)
    return {
        s.id: result_from(s, made[s.id]) for s in plan.steps if s.each is not None or made[s.id]
    }

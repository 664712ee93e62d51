"""Recovers a tool's result and status from the `ToolMessage` that LangChain made of it."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from langchain_core.messages import ToolMessage

from bdi_plugin.catalog.tool import Tool
from bdi_plugin.plain_data import Place, convert, decode_json, is_json, jsonable, reports_failure
from bdi_plugin.plans.plan import Plan
from bdi_plugin.plans.steps import Step
from bdi_plugin.plans.values import as_text
from bdi_plugin.records.run import Call

NOTE = "bdi"
"""The `response_metadata` key under which `ToolCallGuard` records what it saw of a call."""

TIMED_OUT = "The tool timed out"
FAILED = "The tool failed"
WITHHELD = "The call was made, but its result is withheld"
REJECTED = "Not run: a person rejected this call."
# A history that is kept as OpenAI's dicts has no status, so only these words tell.
_STATUS_BY_TEXT = {
    REJECTED: "rejected",
    "User rejected the tool call for `": "rejected",
    "Not run: ": "vetoed",
    f"{WITHHELD}: ": "withheld",
    f"{TIMED_OUT}: ": "timeout",
    f"{FAILED}: ": "error",
}

_TEXT_BLOCK_KEYS = {"type", "text", "id", "annotations", "extras", "meta", "_meta"}
_NOTED_FIELDS = ("tool", "args", "started", "seconds", "refused_by", "flagged_by")
_NOTHING: Mapping[str, Any] = MappingProxyType({})


def is_structured(artifact: Any) -> bool:
    return isinstance(artifact, dict) and set(artifact) == {"structured_content"}


def structured(artifact: Any, content: Any, tool: Tool | None = None) -> Any:
    """Return an MCP tool's structured result, without the wrapper MCP puts on a non-object."""
    value = jsonable(artifact["structured_content"])
    boxed = isinstance(value, dict) and set(value) == {"result"} and value != content
    return value["result"] if boxed and not (tool and "result" in tool.gives.fields) else value


def fingerprint(message: ToolMessage) -> dict[str, int]:
    """Return the note from which a later change to a message's text can be told."""
    note = {"length": len(message.text), "check": _checksum(message.text)}
    if not isinstance(message.content, str):
        note["blocks"] = len(message.content)
    return {**note, "failed": True} if reports_failure(str(message.text)) else note


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


def result_of(
    message: ToolMessage, tool: Tool | None, note: Mapping[str, Any]
) -> tuple[Any, list[Place]]:
    """Return the value in a tool message, and the places where it is not the tool's own.

    Text that middleware put before or after the tool's is ignored. Any other change may be a cut
    or a pointer, and so is inexact, unless it leaves an object or a list that is no shorter.
    """
    text, content, artifact = str(message.text), message.content, message.artifact
    if "check" in note:
        ends = (text[len(text) - note["length"] :], text[: note["length"]])
        own = next((end for end in ends if _checksum(end) == note["check"]), None)
        if own is None:
            value, inexact = convert(_decoded(content, tool))
            enriched = isinstance(value, dict | list) and len(text) >= note["length"]
            return value, inexact if enriched else [[]]
        if note.get("blocks", 0) > (1 if isinstance(content, str) else len(content)):
            return jsonable(content), [[]]
        if "value" in note:
            return note["value"], note.get("inexact", [])
        content = content if own == text else own
    if is_structured(artifact):
        return structured(artifact, decode_json(text), tool), []
    value = _decoded(content, tool)
    data = isinstance(value, str) and isinstance(artifact, dict | list) and not _gives_text(tool)
    return convert(artifact if data else value)


def _gives_text(tool: Tool | None) -> bool:
    return tool is not None and tool.gives.kinds == frozenset({"string"})


def _decoded(content: str | list[Any], tool: Tool | None) -> Any:
    """Return the data in a message's content. MCP sends a list as one text block for each item."""
    if isinstance(content, str):
        return content if _gives_text(tool) or not is_json(content) else decode_json(content)
    if not all(map(_is_text_block, content)):
        return content
    items = [_decoded(block["text"], tool) for block in content]
    listed = tool is not None and tool.gives.kinds == frozenset({"array"})
    return items[0] if len(items) == 1 and (isinstance(items[0], list) or not listed) else items


def _is_text_block(block: Any) -> bool:
    is_text = isinstance(block, dict) and block.get("type") == "text"
    return is_text and isinstance(block.get("text"), str) and block.keys() <= _TEXT_BLOCK_KEYS


def with_outcome(
    call: Call,
    message: ToolMessage | None,
    tool: Tool | None,
    observed: Mapping[str, Any] | None = _NOTHING,
) -> Call:
    """Return the call with the status and the result or error that its `ToolMessage` gives.

    `observed` is what was seen of the call at its tool, which other middleware may have dropped
    from the message. It is None if the call was not seen to reach its tool.
    """
    if message is None:
        return call.but(status="unknown", error="no result came back")
    note = {**(observed or {}), **message.response_metadata.get(NOTE, {})}
    seen = {key: note[key] for key in _NOTED_FIELDS if key in note}
    if message.status != "error":
        for start, said in () if note else _STATUS_BY_TEXT.items():
            if isinstance(message.content, str) and message.content.startswith(start):
                return call.but(status=said, error=jsonable(message.content)[:4000])
        result, inexact = result_of(message, tool, note)
        if error := _reported_failure(result, message, tool, note):
            return call.but(**seen, status="error", error=error[:4000])
        status = "reused" if note.get("status") == "reused" else "ok"
        source = _source(result, message, note)
        return call.but(**seen, status=status, result=result, inexact=inexact, source=source)
    text = jsonable(message.text)
    if "status" in note or text.startswith((FAILED, TIMED_OUT)):
        status = note.get("status", "timeout" if text.startswith(TIMED_OUT) else "error")
    elif observed is None and not note:
        # An error that no tool gave was put there by an approval step or by other middleware.
        status = "rejected"
    else:
        status = "timeout" if note.get("timed_out") else "error"
    return call.but(**seen, status=status, error=text[:4000])


def _source(result: Any, message: ToolMessage, note: Mapping[str, Any]) -> str:
    """Return the JSON text that a tool returned, if writing its value again would change it."""
    if not isinstance(result, dict | list) or "value" in note or message.artifact is not None:
        return ""
    text = jsonable(str(message.text))
    return text if text != as_text(result) and decode_json(text) == result else ""


def _reported_failure(
    result: Any, message: ToolMessage, tool: Tool | None, note: Mapping[str, Any]
) -> str | None:
    """Return the error of a result that reports failure. A tool's `fails` overrules the default."""
    if tool is None or tool.traits.fails is None:
        if reports_failure(result):
            return as_text(result)
        # The result may have come from the artifact, while the error is in the text.
        return (
            jsonable(message.text) if note.get("failed") or reports_failure(message.text) else None
        )
    try:
        return (as_text(result) or FAILED) if tool.traits.fails(result) else None
    except Exception as error:
        return f"its `fails` declaration raised {error!r} for the result {as_text(result)}"


def result_from(step: Step, calls: Sequence[Call], *, usable: bool = True) -> Any:
    """Return a step's result: that of its one call, or the list of a loop's."""
    ordered = sorted(calls, key=lambda call: call.item or 0)
    results = [call.usable if usable else call.result for call in ordered]
    return results[0] if step.each is None else results


def results_by_step(plan: Plan, calls: Iterable[Call], *, usable: bool = False) -> dict[str, Any]:
    """Return the result of each step whose calls have been made. See `Call.usable`."""
    made = defaultdict(list)
    for call in calls:
        made[call.step].append(call)
    return {
        s.id: result_from(s, made[s.id], usable=usable)
        for s in plan.steps
        if s.each is not None or made[s.id]
    }

"""Reads the parts of a message: text, tool calls and tool results."""

import json
from contextlib import suppress
from typing import Any

from bdi_plugin.logs.fields import first, mapping
from bdi_plugin.logs.messages.types import LoggedCall, LoggedResult, Part, Skipped
from bdi_plugin.logs.python_repr import decoded
from bdi_plugin.plain_data import jsonable
from bdi_plugin.plans.values import as_text
from bdi_plugin.records.tool_results import is_structured, structured

CALLS = ("tool_use", "tool_call", "function_call", "custom_tool_call", "tool-call")
RESULTS = (
    *("tool_result", "tool_call_response", "function_call_output", "custom_tool_call_output"),
    *("function_call_result", "tool-result", "tool-error", "tool-return"),
)
_TEXTS = ("text", "input_text", "output_text")
_MEDIA = ("image", "image_url", "input_image", "document")
_CALL_ID = ("tool_call_id", "tool_use_id", "call_id", "toolCallId", "toolUseId", "callId")
_MCP_RESULT = {"content", "structuredContent", "isError", "meta", "_meta"}
_NAME = ("name", "toolName", "tool_name")


def read_parts(content: Any) -> list[Part]:
    """Read a message's content, which is text, one part or a list of parts."""
    if not isinstance(content, list):
        typed = isinstance(content, dict) and content.get("type") in (*_TEXTS, *CALLS, *RESULTS)
        return _part(content) if typed else [] if content is None else [as_text(content)]
    return [part for block in content if block for part in _part(block)]


def text_in(content: Any) -> str:
    return "\n".join(part for part in read_parts(content) if part and isinstance(part, str))


def _part(block: Any) -> list[Part]:
    if not isinstance(block, dict):
        return [as_text(block)]
    kind = str(first(block, "type", "part_kind") or "")
    if kind in _TEXTS:
        return [as_text(first(block, "text", "content", "value") or "")]
    if kind in CALLS:
        return [read_call(block)]
    if kind in RESULTS or (kind == "retry-prompt" and block.get("tool_name")):
        return [read_result(block), *media_in(first(block, "content", "output"))]
    if kind == "mcp_call" or "toolCallId" in block or "toolInvocation" in block:
        return call_with_result(mapping(block.get("toolInvocation")) or block)
    return [Skipped(f"part of type {kind}")] if kind else _keyed_part(block)


def _keyed_part(block: dict[str, Any]) -> list[Part]:
    """Read a Gemini or Bedrock part, which shows its type only by the key that is set."""
    if call := first(block, "toolUse", "functionCall", "function_call"):
        return [read_call(call)]
    if result := block.get("toolResult"):
        values = [first(part, "json", "text") for part in result["content"]]
        values = [value for value in values if value is not None]
        content = values[0] if len(values) == 1 else "\n".join(map(as_text, values))
        return [read_result({**result, "content": content})]
    if result := first(block, "functionResponse", "function_response"):
        # Gemini takes only objects, so its SDKs wrap every other result.
        value = result.get("response")
        if isinstance(value, dict) and list(value) in (["result"], ["output"]):
            [value] = value.values()
        return [read_result({**result, "call_id": result.get("id"), "response": value})]
    if block.get("thought"):
        return [Skipped("part of type thought")]
    if (text := first(block, "text", "content")) is not None:
        return [as_text(text)]
    return [Skipped(f"part of type {next((k for k in block if block[k] is not None), None)}")]


def call_with_result(given: dict[str, Any]) -> list[Part]:
    """Read a call that holds its own outcome, as hosted MCP calls and Vercel's UI parts do."""
    name = first(given, *_NAME) or str(given.get("type")).removeprefix("tool-")
    call = read_call({**given, "name": name})
    denied = given.get("state") == "output-denied" and "the call was denied"
    error = first(given, "error", "errorText") or denied
    if not error and not {"output", "result"} & given.keys():
        return [call]
    value = error or result_in(first(given, "output", "result"))
    return [call, LoggedResult(call.id, call.name, value, bool(error))]


def read_call(given: dict[str, Any]) -> LoggedCall:
    inner = given.get("function") or given.get("custom") or given
    inner = inner if isinstance(inner, dict) else {**given, "name": inner}
    if not isinstance(name := first(inner, *_NAME), str) or not name:
        raise ValueError("a tool call has no name")
    raw = first(inner, "arguments", "args", "input", "parameters")
    args = {"input": raw} if "custom" in str(given.get("type")) else arguments(raw)
    return LoggedCall(str(first(given, *_CALL_ID) or given.get("id") or ""), name, args)


def arguments(raw: Any) -> dict[str, Any] | None:
    """Parse a tool call's arguments. Return None if they are not an object."""
    if isinstance(raw, str) and raw.startswith('"'):
        with suppress(ValueError):
            raw = json.loads(raw)  # Encoded twice.
    args = decoded(raw.strip() or "{}") if isinstance(raw, str) else jsonable(raw)
    return args if isinstance(args, dict) else {} if args is None else None


def read_result(given: dict[str, Any]) -> LoggedResult:
    kind = first(given, "type", "part_kind")
    # In GenAI's parts and tau2-bench's messages, a result's own id is its call's.
    shares_id = kind == "tool_call_response" or "requestor" in given
    own = given.get("id") if shares_id else first(given, "tool_call_ids.0")
    content = first(given, "content", "output", "response", "result", "parts", "error")
    failed = (
        first(given, "is_error", "isError", "error") is True
        or given.get("status") == "error"
        or given.get("outcome") in ("failed", "denied")
        or kind in ("retry-prompt", "tool-error")
    )
    if kind in ("tool-result", "function_call_result") and isinstance(given.get("output"), dict):
        tag = str(content.get("type"))
        if tag in ("text", "json", "content", "error-text", "error-json", "execution-denied"):
            failed = failed or "-" in tag
            content = first(content, "value", "text", "reason")
    return LoggedResult(
        str(first(given, *_CALL_ID) or own or ""),
        str(first(given, *_NAME) or ""),
        result_in(content, given.get("artifact")),
        failed,
    )


def media_in(content: Any) -> list[Skipped]:
    """Name the images and documents in a result, which `result_in` leaves out."""
    blocks = content if _is_content(content) else []
    return [Skipped(f"part of type {b['type']}") for b in blocks if b["type"] in _MEDIA]


def _is_content(value: Any) -> bool:
    return (
        isinstance(value, list)
        and len(value) > 0
        and all(isinstance(b, dict) and b.get("type") in (*_TEXTS, *_MEDIA) for b in value)
    )


def _unwrapped(value: Any) -> Any:
    """Return the data in an MCP result that was logged whole, with its JSON in a text block."""
    blocks = value
    if isinstance(value, dict):
        whole = value.keys() <= _MCP_RESULT and not value.get("isError")
        blocks = value.get("content") if whole else [value]
    match blocks:
        case [{"type": "text", "text": str(text), **rest}] if not any(rest.values()):
            return data if isinstance(data := decoded(text), dict | list) else value
    return value


def result_in(content: Any, artifact: Any = None) -> Any:
    """Return a tool's result as plain data, from a tool message's content and artifact."""
    content = text_in(content) if _is_content(content) else content
    value = _unwrapped(decoded(content))
    if is_structured(artifact):
        return structured(artifact, value)
    if isinstance(value, str) and isinstance(artifact, dict | list):
        return jsonable(artifact)
    return jsonable(value) if value is content else value

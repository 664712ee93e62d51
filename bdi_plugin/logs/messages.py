"""Reads one chat message, in any provider's or library's layout."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from bdi_plugin.plain_data import decode_json, jsonable
from bdi_plugin.plans.values import as_text
from bdi_plugin.records.tool_results import is_structured, structured

TIME = "bdi_time"
"""The key under which a message carries the timestamp of the record that held it."""

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
_CALLS = ("tool_use", "tool_call", "function_call", "custom_tool_call")
_RESULTS = ("tool_result", "tool_call_response", "function_call_output", "custom_tool_call_output")
_TEXTS = ("text", "input_text", "output_text")
_IGNORED = ("remove", "reasoning", "not_implemented", "item_reference")


@dataclass
class LoggedCall:
    """A logged tool call. `args` is None if the arguments could not be parsed."""

    id: str
    name: str
    args: dict[str, Any] | None


@dataclass
class LoggedResult:
    id: str
    name: str
    value: Any
    error: bool


@dataclass
class LoggedMessage:
    role: str
    text: str = ""
    calls: list[LoggedCall] = field(default_factory=list)
    results: list[LoggedResult] = field(default_factory=list)
    usage: tuple[int, int] = (0, 0)
    model: str = ""
    id: str | None = None
    time: float = 0.0


def loaded(value: Any) -> Any:
    """Decode a value if it is JSON text, since some exporters write structures as text."""
    return decode_json(value) if isinstance(value, str) else value


def is_message(given: Any) -> bool:
    if not isinstance(given, dict):
        return False
    kind = _kind(_unwrapped(given))
    return (
        kind in _ROLES
        or kind in (*_CALLS, *_RESULTS, *_IGNORED)
        or kind.endswith(("_call", "_call_output"))
    )


def layout_of(given: list[Any]) -> str:
    """Guess whether messages are in LangChain's, Anthropic's or OpenAI's format."""
    text = json.dumps(given[:20])
    if any(
        isinstance(m, dict) and "role" not in m and _kind(_unwrapped(m)) in _ROLES for m in given
    ):
        return "LangChain"
    return "Anthropic" if '"tool_use"' in text or '"tool_result"' in text else "OpenAI"


def read_message(given: Any) -> LoggedMessage | None:
    """Parse one message. Return None for an irrelevant item, such as a provider's reasoning."""
    if isinstance(given, list) and len(given) == 2 and isinstance(given[0], str):
        given = {"role": given[0], "content": given[1]}
    if not is_message(given):
        raise ValueError(f"{as_text(given)[:60]} is not a chat message")
    message = _unwrapped(given)
    kind = _kind(message)
    if kind == "mcp_call":
        failed = message.get("error")
        result = LoggedResult(
            str(message.get("id") or ""),
            "",
            failed or result_in(message.get("output")),
            bool(failed),
        )
        return LoggedMessage("assistant", calls=[_call(message)], results=[result])
    if kind in _CALLS:
        return LoggedMessage("assistant", calls=[_call(message)])
    if kind in _RESULTS:
        return LoggedMessage("tool", results=[_result(message)])
    if kind not in _ROLES:
        return None
    content = message.get("parts", message.get("content"))
    blocks = (
        [_typed(block) for block in content if isinstance(block, dict)]
        if isinstance(content, list)
        else []
    )
    said = LoggedMessage(
        _ROLES[kind], text_in(content), id=message.get("id"), time=message.get(TIME, 0.0)
    )
    said.results = [_result(block) for block in blocks if block.get("type") in _RESULTS]
    if said.role == "tool" and not said.results:
        said.results = [_result(message)]
    if said.role == "assistant":
        extra = message.get("additional_kwargs") or {}
        legacy = message.get("function_call") or extra.get("function_call")
        listed = [*(message.get("tool_calls") or ()), *(message.get("invalid_tool_calls") or ())]
        listed = listed or extra.get("tool_calls") or [b for b in blocks if b.get("type") in _CALLS]
        said.calls = [_call(call) for call in listed or ([legacy] if legacy else [])]
        usage = message.get("usage_metadata") or message.get("usage") or {}
        said.usage = (int(usage.get("input_tokens") or 0), int(usage.get("output_tokens") or 0))
        said.model = str(
            message.get("model") or (message.get("response_metadata") or {}).get("model_name") or ""
        )
    return said


def _typed(block: dict[str, Any]) -> dict[str, Any]:
    """Add a `type` to a Bedrock or Gemini content block, which shows its type only by its key."""
    if call := block.get("toolUse") or block.get("functionCall"):
        return {"id": call.get("toolUseId"), **call, "type": "tool_use"}
    if result := block.get("functionResponse"):
        return {**result, "type": "tool_call_response"}
    if result := block.get("toolResult"):
        content = "\n".join(
            as_text(part.get("json", part.get("text", ""))) for part in result["content"]
        )
        return {
            **result,
            "type": "tool_result",
            "tool_use_id": result["toolUseId"],
            "content": content,
        }
    return block


def _unwrapped(message: dict[str, Any]) -> dict[str, Any]:
    if "lc" in message and isinstance(message.get("kwargs"), dict):
        return {**message["kwargs"], "type": (message.get("id") or [""])[-1]}
    if "role" not in message and isinstance(message.get("data"), dict):
        return {**message["data"], "type": message.get("type")}
    return message


def _kind(message: dict[str, Any]) -> str:
    return (
        str(message.get("role") or message.get("type"))
        .lower()
        .removesuffix("chunk")
        .removesuffix("message")
    )


def text_in(content: Any) -> str:
    if not isinstance(content, list):
        return "" if content is None else as_text(content)
    parts = (
        block.get("text", block.get("content")) if isinstance(block, dict) else block
        for block in content
        if not isinstance(block, dict) or block.get("type", "text") in _TEXTS
    )
    return "\n".join(as_text(part) for part in parts if part)


def _call(given: dict[str, Any]) -> LoggedCall:
    inner = given.get("function") or given.get("custom") or given
    if not isinstance(name := inner.get("name"), str) or not name:
        raise ValueError("a tool call has no name")
    raw: Any = next(
        (inner[key] for key in ("arguments", "args", "input") if inner.get(key) is not None), {}
    )
    custom = "custom" in str(given.get("type"))
    return LoggedCall(
        str(given.get("call_id") or given.get("id") or ""),
        name,
        {"input": raw} if custom else arguments(raw),
    )


def arguments(raw: Any) -> dict[str, Any] | None:
    """Parse a tool call's arguments. Return None if they are not a JSON object."""
    if isinstance(raw, str) and raw.startswith('"'):
        with suppress(ValueError):
            raw = json.loads(raw)  # Encoded twice.
    args = loaded(raw.strip() or "{}" if isinstance(raw, str) else raw)
    return args if isinstance(args, dict) else {} if args is None else None


def _result(given: dict[str, Any]) -> LoggedResult:
    ids = (given.get(key) for key in ("tool_call_id", "tool_use_id", "call_id"))
    own = given.get("id") if given.get("type") == "tool_call_response" else None
    content = next(
        (
            given[key]
            for key in ("content", "output", "response", "result", "parts")
            if key in given
        ),
        None,
    )
    failed = given.get("is_error") is True or given.get("status") == "error"
    return LoggedResult(
        str(next(filter(None, ids), own) or ""),
        str(given.get("name") or ""),
        result_in(content, given.get("artifact")),
        failed,
    )


def result_in(content: Any, artifact: Any = None) -> Any:
    """Return a tool's result as plain data, from a tool message's content and artifact."""
    kinds = (*_TEXTS, "image", "image_url", "document")
    if (
        isinstance(content, list)
        and content
        and all(isinstance(b, dict) and b.get("type") in kinds for b in content)
    ):
        content = text_in(content)
    value = loaded(content)
    if is_structured(artifact):
        return structured(artifact, value)
    return jsonable(
        artifact if isinstance(value, str) and isinstance(artifact, dict | list) else value
    )

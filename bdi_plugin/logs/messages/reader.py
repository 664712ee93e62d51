"""Reads a list of messages: each one's role, and its parts wherever its layout keeps them."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, TypeGuard

from bdi_plugin.logs.fields import first, loaded, mapping, timestamp
from bdi_plugin.logs.messages import tags
from bdi_plugin.logs.messages.parts import (
    CALLS,
    RESULTS,
    call_with_result,
    media_in,
    read_call,
    read_parts,
    read_result,
)
from bdi_plugin.logs.messages.types import LoggedCall, LoggedMessage, LoggedResult, Part, Skipped
from bdi_plugin.plans.values import as_text

_ROLES = {
    **dict.fromkeys(("system", "developer", "system-prompt"), "system"),
    **dict.fromkeys(("user", "human", "user-prompt"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "gpt", "chatbot", "response"), "assistant"),
    **dict.fromkeys(("function_call", "function-call", "tool_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "ipython", "observation"), "tool"),
    **dict.fromkeys(("function_response", "function-response", "tool_response"), "tool"),
}
_IGNORED = ("remove", "reasoning", "not_implemented", "item_reference")
# Converting LangChain's summary to a provider's layout leaves only its opening words to know it by.
_SUMMARIES = (
    "Here is a summary of the conversation to date:",
    "You are in the middle of a conversation that has been summarized.",
    "This session is being continued from a previous conversation",
)
_ACTION = "action"
"""The id of a command that SWE-agent took from a reply's text. Its output comes as the user's."""
_LAYOUTS = {
    '"part_kind"': "pydantic-ai",
    '"toolCallId"': "Vercel AI SDK",
    '"toolUseId"': "Bedrock",
    '"role": "model"': "Gemini",
    '"tool_use"': "Anthropic",
    '"tool_result"': "Anthropic",
}


def is_message(given: Any) -> bool:
    """Return whether a value is a message, or an item that providers list among messages."""
    if not isinstance(given, dict):
        return False
    kind = _kind(message := _unwrapped(given))
    if _speaker(message) is not None:
        return kind in _ROLES
    if kind in _ROLES or kind == "request":
        return not message.keys().isdisjoint(
            ("parts", "content", "tool_calls", "arguments", "args")
        )
    return kind in (*CALLS, *RESULTS, *_IGNORED) or kind.endswith(("_call", "_call_output"))


def are_messages(given: Any) -> bool:
    """Return whether a value is a list of messages, of which some may have an unknown role."""
    if not isinstance(given, list):
        return False
    return 2 * sum(is_message(_from_pair(item)) for item in given[:20]) >= len(given[:20]) > 0


def layout_of(given: Sequence[Any]) -> str:
    """Name the layout that messages seem to be in. The name is only reported."""
    if any(isinstance(message, dict) and "from" in message for message in given):
        return "ShareGPT"
    if any(is_message(m) and "role" not in m and _kind(_unwrapped(m)) == "human" for m in given):
        return "LangChain"
    text = json.dumps(given[:20], default=str)
    marks = {**_LAYOUTS, "<tool_call>": "Hermes"}
    return next((name for mark, name in marks.items() if mark in text), "OpenAI")


def read_messages(given: Sequence[Any]) -> list[LoggedMessage]:
    """Read messages, joining the pieces of a reply or a request that were logged separately.

    Raises:
        ValueError: An item is not a message, or a call cannot be read.
    """
    merged: list[LoggedMessage] = []
    for said in (said for message in given for said in _read(_from_pair(message))):
        last = merged[-1] if merged else LoggedMessage("")
        if said.role == "user" and last.calls and last.calls[-1].id == _ACTION:
            said = LoggedMessage("tool", results=[LoggedResult(_ACTION, "", said.text)])
        # Where a result cannot hold an image, the image follows it as a message of the user's.
        relayed = said.role == "user" and last.role == "tool" and said.skipped and not said.text
        if relayed or (not said.role and merged):
            last.skipped += said.skipped
        elif said.id == "instructions" and any(m.id == said.id for m in merged):
            continue
        elif last.role == said.role in ("assistant", "user") and not (last.results or said.results):
            last.add(said.text)
            last.calls += said.calls
            last.skipped += said.skipped
            last.usage = said.usage if any(said.usage) else last.usage
        elif said.calls and (same := [m for m in merged[-8:] if _is_same_reply(m, said)]):
            # Claude Code logs each of a reply's parallel calls just before its result.
            same[0].calls += said.calls
        else:
            merged.append(said)
    return merged


def _is_same_reply(earlier: LoggedMessage, said: LoggedMessage) -> bool:
    return bool(said.id and said.id == earlier.id and earlier.calls and not said.results)


def usage_in(record: dict[str, Any]) -> tuple[int, int]:
    """Return the input and output tokens that a reply or a response reports."""
    usage = mapping(first(record, "usage_metadata", "usageMetadata", "usage"))
    if not usage:
        return 0, 0
    read = "input_tokens prompt_tokens inputTokens promptTokens promptTokenCount prompt_token_count"
    written = "output_tokens completion_tokens outputTokens completionTokens candidatesTokenCount"
    return (
        int(float(first(usage, *read.split(), "input") or 0)),
        int(float(first(usage, *written.split(), "candidates_token_count", "output") or 0)),
    )


def _read(given: Any) -> Iterator[LoggedMessage]:
    if not isinstance(given, dict) or not (kind := _kind(message := _unwrapped(given))):
        raise ValueError(f"{as_text(given)[:60]} is not a chat message")
    if kind == "request":
        # pydantic-ai puts the system's, the user's and the tools' parts in one message.
        if instructions := message.get("instructions"):
            yield LoggedMessage("system", instructions, id="instructions")
        for part in message["parts"]:
            spoken = part["part_kind"] in _ROLES
            yield from _read(
                {**part, "role": part["part_kind"]} if spoken else {"type": "tool", "parts": [part]}
            )
        return
    if _speaker(message) is None and kind in (*CALLS, "mcp_call", *RESULTS):
        role, parts = "tool" if kind in RESULTS else "assistant", read_parts([message])
    elif message.get("is_demo"):
        role, parts = "", [Skipped("message of a demonstration")]
    elif role := _ROLES.get(kind, ""):
        content = message.get("parts") or first(message, "content", "value", "text")
        parts = _PARTS.get(role, _user_parts)(message, content)
    else:
        parts = [Skipped(f"message with the {'role' if _speaker(message) else 'type'} {kind}")]
    yield from _assembled(role, parts, message)


def _assembled(role: str, parts: list[Part], message: dict[str, Any]) -> Iterator[LoggedMessage]:
    said = LoggedMessage(role, time=timestamp(message.get("timestamp")))
    if role == "assistant":
        said.id, said.usage = message.get("id") if _speaker(message) else None, usage_in(message)
        said.model = str(
            first(message, "model", "model_name", "response_metadata.model_name") or ""
        )
    for part in parts:
        # Vercel's UI messages hold every step of a turn.
        step = part == Skipped("part of type step-start")
        if role == "assistant" and said.results and (step or isinstance(part, str)):
            yield said
            said = LoggedMessage(role, time=said.time, model=said.model)
        if not step:
            said.add(part)
    if role == "user" and said.results:
        yield LoggedMessage("tool", results=said.results, skipped=said.skipped)
        # Beside a result, text that starts with `<` or `[` comes from an agent's harness.
        if said.text.lstrip()[:1] in "<[":
            note = [Skipped("note beside a result")] if said.text.strip() else []
            yield LoggedMessage("", skipped=note)
            return
        said = LoggedMessage(role, said.text, time=said.time)
    source = first(message, "additional_kwargs.lc_source") if role == "user" else None
    if role == "user" and (source == "summarization" or said.text.startswith(_SUMMARIES)):
        said.role = "summary"
    yield said


def _user_parts(message: dict[str, Any], content: Any) -> list[Part]:
    return [
        piece
        for part in read_parts(content)
        for piece in (tags.split_results(part) if _is_tagged(part) else [part])
    ]


def _tool_parts(message: dict[str, Any], content: Any) -> list[Part]:
    # LLaMA-Factory leaves out the first and the last tag of parallel results.
    if isinstance(content, str) and "</tool_response>\n<tool_response>" in content:
        content = content if _is_tagged(content) else f"<tool_response>{content}"
    parts = _user_parts(message, content) if _is_tagged(content) or _has_results(content) else []
    if not parts:
        result = read_result({**message, "content": content} if content is not None else message)
        result.batch = _kind(message) == "observation"
        return [result, *media_in(content)]
    results = [part for part in parts if isinstance(part, LoggedResult)]
    if len(results) == 1 and not results[0].id:
        results[0].id = str(message.get("tool_call_id") or "")
    return parts


def _assistant_parts(message: dict[str, Any], content: Any) -> list[Part]:
    if _kind(message).endswith("call"):
        return [*tags.calls_in(content)]
    parts = read_parts(content)
    extra = mapping(message.get("additional_kwargs"))
    listed = [
        *(loaded(first(message, "tool_calls", "toolCalls")) or ()),
        *(message.get("invalid_tool_calls") or ()),
    ]
    if listed := listed or extra.get("tool_calls") or []:
        # LangChain lists the calls of the content a second time.
        return [*(p for p in parts if not isinstance(p, LoggedCall)), *map(read_call, listed)]
    if any(isinstance(part, LoggedCall) for part in parts):
        return parts
    if legacy := message.get("function_call") or extra.get("function_call"):
        return [*parts, read_call(legacy)]
    if "thought" in message and isinstance(action := message.get("action"), str) and action:
        return [*parts, LoggedCall(_ACTION, "bash", {"command": action.strip()})]
    if invoked := message.get("toolInvocations"):
        calls = [part for call in invoked for part in call_with_result(call)]
        return [*calls, *filter(None, parts)]
    parts += [as_text(message["refusal"])] if message.get("refusal") else []
    return [
        p for part in parts for p in (tags.split_calls(part) if isinstance(part, str) else [part])
    ]


_PARTS = {"assistant": _assistant_parts, "tool": _tool_parts}


def _is_tagged(part: Any) -> TypeGuard[str]:
    return isinstance(part, str) and part.lstrip().startswith("<tool_response>")


def _has_results(content: Any) -> bool:
    """Return whether a tool message's content is a list of result parts, and not one result."""
    keys = ("toolResult", "functionResponse", "function_response", "part_kind")
    return isinstance(content, list) and any(
        isinstance(block, dict) and (block.get("type") in RESULTS or first(block, *keys))
        for block in content
    )


def _from_pair(given: Any) -> Any:
    pair = isinstance(given, list | tuple) and len(given) == 2 and isinstance(given[0], str)
    return {"role": given[0], "content": given[1]} if pair else given


def _unwrapped(message: dict[str, Any]) -> dict[str, Any]:
    """Flatten LangChain's two serialised forms."""
    if "lc" in message and isinstance(message.get("kwargs"), dict):
        return {**message["kwargs"], "type": (message.get("id") or [""])[-1]}
    if "role" not in message and isinstance(message.get("data"), dict):
        return {**message["data"], "type": message.get("type")}
    return message


def _speaker(message: dict[str, Any]) -> Any:
    return message.get("role") or message.get("from") or None


def _kind(message: dict[str, Any]) -> str:
    """Return a message's role or type. Gemini lets a user's message leave out its role."""
    kind = _speaker(message) or message.get("type")
    kind = kind or (message.get("kind") or "user" if "parts" in message else "")
    return str(kind).strip().lower().removesuffix("chunk").removesuffix("message")

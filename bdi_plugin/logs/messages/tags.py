"""Reads the calls, results and tools that Hermes and Qwen write as tags in a message's text."""

import io
import re
from collections.abc import Iterator
from typing import Any

from bdi_plugin.documents import documents
from bdi_plugin.logs.fields import first
from bdi_plugin.logs.messages.parts import read_call, result_in
from bdi_plugin.logs.messages.types import LoggedCall, LoggedResult, Part
from bdi_plugin.logs.python_repr import decoded

_CALL = re.compile(
    r"<(?:tool_call|functioncall)>(?:\s|\\n)*+((?:[{\[]|<function=).*?)"
    r"(?:</tool_call>|</functioncall>|<\|endoftext\|>|\Z)",
    re.S,
)
_RESULT = re.compile(r"<tool_response>(.*?)(?:</tool_response>|\Z)", re.S)
_THINKING = re.compile(r"\A\s*<think>.*?</think>\s*", re.S)
_FUNCTION = re.compile(r"<function=([^>]+)>")
_PARAMETER = re.compile(r"<parameter=([^>]+)>\n?(.*?)\n?(?:</parameter>|\Z)", re.S)
_TOOLS = re.compile(r"<tools>\s*+([{\[].*?)(?:</tools>|\Z)", re.S)


def without_thinking(text: str) -> str:
    return _THINKING.sub("", text)


def split_calls(text: str) -> Iterator[Part]:
    """Yield an assistant's text and the calls in it. A call that it only thinks of is text."""
    pieces = _CALL.split(spoken := without_thinking(text))
    pieces[0] = text.removesuffix(spoken) + pieces[0]
    for at, piece in enumerate(pieces):
        yield from calls_in(piece) if at % 2 else [piece.strip() if len(pieces) > 1 else piece]


def calls_in(body: Any) -> list[LoggedCall]:
    """Read one call or a list of calls, as JSON or in Qwen's `<function=…>` form."""
    if isinstance(body, str) and (function := _FUNCTION.match(body)):
        args = {name: decoded(value) for name, value in _PARAMETER.findall(body)}
        return [LoggedCall("", function[1], args)]
    data = decoded(body.strip().removesuffix("\\n")) if isinstance(body, str) else body
    if not isinstance(data, dict | list):
        raise ValueError(f"the tool call {str(body)[:60]} is not valid JSON")
    return [read_call(call) for call in (data if isinstance(data, list) else [data])]


def split_results(text: str) -> Iterator[Part]:
    """Yield the results in a user's or a tool's text, and whatever text is around them."""
    for at, piece in enumerate(_RESULT.split(text)):
        if not at % 2:
            yield piece.strip()
            continue
        value = result_in(piece.strip())
        keys = value.keys() - {"tool_call_id"} if isinstance(value, dict) else None
        if keys == {"name", "content"}:
            call_id = str(first(value, "tool_call_id") or "")
            yield LoggedResult(call_id, str(value["name"]), result_in(value["content"]))
        else:
            yield LoggedResult("", "", value)


def tools_in_prompt(text: str) -> list[Any]:
    """Return the schemas that a system prompt lists in `<tools>` tags."""
    if not (found := _TOOLS.search(text)):
        return []
    if isinstance(listed := decoded(found[1].strip()), list):
        return listed
    return [tool for _, tool in documents(io.StringIO(found[1])) if isinstance(tool, dict)]

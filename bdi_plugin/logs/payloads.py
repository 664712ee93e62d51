"""Finds a provider's request, response and tools by their shape, inside any vendor's envelope."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from bdi_plugin.catalog.sources import read_tool
from bdi_plugin.logs.fields import first, loaded, mapping
from bdi_plugin.logs.messages.parts import text_in
from bdi_plugin.logs.messages.reader import are_messages, is_message
from bdi_plugin.logs.messages.types import Skipped
from bdi_plugin.plans.steps import SUBMIT

_DEEPEST = 4
_REQUESTS = ("messages", "input", "items", "contents", "conversations", "history", "prompt")
_SYSTEM = (
    *("system", "instructions", "system_prompt", "systemInstruction", "system_instruction"),
    *("config.systemInstruction", "config.system_instruction"),
)


class Request(NamedTuple):
    messages: list[Any]
    body: dict[str, Any]
    """The object that holds the messages."""


class Response(NamedTuple):
    messages: list[Any]
    body: dict[str, Any]
    """The object that holds the reply, with its usage and its id."""


def response_keys(body: dict[str, Any]) -> list[str]:
    """Return the keys whose names say that they hold a response, such as `response_body`."""
    return [key for key in body if _names_response(key)]


@lru_cache(maxsize=1024)
def _names_response(key: Any) -> bool:
    name = str(key).lower()
    about = re.search("request|param|kwargs|format|token|expected|_(id|at|ms|time|status)$", name)
    return not about and bool(re.search("response|output|completion|result|reply", name))


def _objects(record: dict[str, Any]) -> Iterator[tuple[dict[str, Any], bool]]:
    """Yield a record and the objects in it, nearest first, and whether each is in a response."""
    level = [(record, False)]
    for _ in range(_DEEPEST + 1):
        yield from level
        level = [
            (inner, in_response or _names_response(key))
            for body, in_response in level
            for key, value in body.items()
            if (inner := mapping(value))
        ]


def unbatched(value: Any) -> Any:
    """Decode a value, and take the first list of a batch, as LangChain logs a model's messages."""
    value = loaded(value)
    nested = isinstance(value, list) and value and isinstance(value[0], list)
    return value[0] if nested and not (value[0] and isinstance(value[0][0], str)) else value


def find_request(record: dict[str, Any]) -> Request | None:
    """Find the list of messages that a record holds, and put its system prompt in front.

    Raises:
        ValueError: The record has several lists of messages, and none under a usual name.
    """
    bodies = [body for body, in_response in _objects(record) if not in_response]
    for body in bodies:
        lists = (unbatched(body[key]) for key in _REQUESTS if key in body)
        if (given := next(filter(are_messages, lists), None)) is not None:
            return Request(with_system(given, body), body)
    for body in bodies:
        keys = (key for key in body if key != "tools" and not _names_response(key))
        named = [key for key in keys if are_messages(loaded(body[key]))]
        if len(named) > 1:
            raise ValueError(f"{' and '.join(named)} each hold messages; choose with --messages")
        if named:
            return Request(with_system(loaded(body[named[0]]), body), body)
    for body in bodies:
        text = first(body, "input", "contents", "prompt")
        if isinstance(text, str) and find_response(record):
            return Request(with_system([{"role": "user", "content": text}], body), body)
    return None


def with_system(messages: list[Any], body: dict[str, Any]) -> list[Any]:
    """Put the system prompt that a request keeps beside its messages in front of them."""
    system = first(body, *_SYSTEM)
    text = text_in(system.get("parts", system) if isinstance(system, dict) else system)
    return [{"role": "system", "content": text}, *messages] if text else messages


def find_response(record: dict[str, Any]) -> Response | None:
    """Find the model's reply in a record."""
    for body, in_response in _objects(record):
        if in_response and is_message(body) and body.get("role") != "user":
            return Response([body], body)
        keys = ["choices", "candidates", "generations", *response_keys(body)]
        for key in [*keys, "messages"] if in_response else keys:
            if replies := _replies(body.get(key)):
                return Response(replies, body)
        # Bedrock's Converse keeps the usage two levels above the message.
        if is_message(reply := first(body, "output.message")):
            return Response([reply], body)
    return None


def _replies(value: Any) -> list[Any]:
    """Return the messages in a list of messages, of parts or of choices. One choice counts."""
    if not isinstance(value := unbatched(value), list) or not value:
        return []
    choice = mapping(value[0])
    if "role" not in choice and choice.get("type") in ("text", "thinking", "tool_use"):
        return [{"role": "assistant", "content": value}]
    if are_messages(value):
        return value
    if reply := mapping(first(choice, "message", "content")):
        # A Gemini candidate may leave out its role.
        return [{**reply, "role": "assistant"} if "parts" in reply else reply]
    text = choice.get("text") if "index" in choice or "generation_info" in choice else None
    return [{"role": "assistant", "content": text}] if text else []


def joined(given: list[Any], replies: list[Any]) -> list[Any]:
    """Put a request's messages before its replies, unless one already holds the other."""
    asked = [message for message in given if _role(message) != "system"]
    if len(replies) >= len(asked) and any(_role(m) in ("user", "human") for m in replies):
        return replies
    return given if replies == given[len(given) - len(replies) :] else [*given, *replies]


def _role(message: Any) -> Any:
    return first(mapping(message), "role", "kwargs.type", "type")


def find_tools(record: dict[str, Any]) -> Any:
    """Return the schemas of the tools that a record offers the model, as it logs them."""
    offers = (body.get("tools") or body.get("functions") for body, _ in _objects(record))
    return next(filter(None, offers), None)


def read_tools(given: Any) -> tuple[list[dict[str, Any]], list[Skipped]]:
    """Convert logged schemas to the form that `Run.tools` holds, and name those that cannot be."""
    return _tools(json.dumps(given))


@lru_cache(maxsize=64)
def _tools(text: str) -> tuple[list[dict[str, Any]], list[Skipped]]:
    tools, skipped = {}, []
    for schema in _schemas(json.loads(text)):
        try:
            tool = read_tool(schema, {})
        except ValueError:
            name = first(mapping(schema), "name", "function.name", "type") or str(schema)[:40]
            skipped.append(Skipped(f"tool {name}, which has no valid schema"))
        else:
            tools[tool.name] = tool.to_dict()
    return [tool for name, tool in tools.items() if name != SUBMIT], skipped


def _schemas(given: Any) -> Iterator[Any]:
    given = loaded(given)
    if isinstance(given, list):
        for item in given:
            yield from _schemas(item)
    elif declared := first(mapping(given), "functionDeclarations", "function_declarations"):
        yield from map(without_nulls, declared)
    elif isinstance(given, dict) and given and all(_is_unnamed(tool) for tool in given.values()):
        yield from ({**tool, "name": name} for name, tool in given.items())
    elif given:
        yield given


def _is_unnamed(tool: Any) -> bool:
    """Return whether this is a Vercel AI SDK tool, which is named by its key."""
    return (
        isinstance(tool, dict)
        and "name" not in tool
        and bool(first(tool, "inputSchema", "parameters"))
    )


def without_nulls(value: Any) -> Any:
    """Remove the null fields with which Arrow and Gemini's SDK pad objects, at every depth."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value

"""Reads span attributes in the GenAI, OpenInference, MLflow, Langfuse and AI SDK conventions."""

import json
from typing import Any

from bdi_plugin.logs.fields import first, loaded, mapping
from bdi_plugin.logs.payloads import find_request, find_response, unbatched
from bdi_plugin.logs.spans import Span, span_kind

_LABEL = (
    *("openinference.span.kind", "mlflow.spanType", "langfuse.observation.type"),
    *("traceloop.span.kind", "gen_ai.operation.name"),
)
_TOOL = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name")
_CALL_ID = ("gen_ai.tool.call.id", "tool.id", "ai.toolCall.id")
_INPUT = (
    *("gen_ai.tool.call.arguments", "gen_ai.tool.args", "tool_arguments", "ai.toolCall.args"),
    *("input.value", "mlflow.spanInputs", "langfuse.observation.input", "traceloop.entity.input"),
)
_OUTPUT = (
    *("gen_ai.tool.call.result", "tool_response", "ai.toolCall.result", "output.value"),
    *("mlflow.spanOutputs", "langfuse.observation.output", "traceloop.entity.output"),
    "gen_ai.output",
)
_ASKED = ("gen_ai.input.messages", "llm.input_messages", "ai.prompt.messages", "gen_ai.prompt")
_REPLIES = ("gen_ai.output.messages", "llm.output_messages", "gen_ai.completion")
_TOOLS = (
    *("gen_ai.tool.definitions", "llm.tools", "llm.request.functions", "mlflow.chat.tools"),
    *("ai.prompt.tools", "llm.invocation_parameters.tools"),
)
_READ = ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt")
_WRITTEN = (
    "gen_ai.usage.output_tokens",
    "gen_ai.usage.completion_tokens",
    "llm.token_count.completion",
)
_THREAD = ("gen_ai.conversation.id", "session.id", "langfuse.session.id", "metadata.thread_id")
# OpenInference puts each item of a list under one more key.
_WRAPPERS = ("message", "tool_call", "message_content", "tool", "json_schema")


def thread_of(attributes: dict[str, Any]) -> Any:
    return first(attributes, *_THREAD)


def read_span(span: Span, attributes: dict[str, Any], *, root: bool) -> bool:
    """Fill in a span from its attributes. Return False if they follow none of the conventions."""
    if "mlflow.spanType" in attributes:
        attributes = {key: _mlflow_value(key, value) for key, value in attributes.items()}
    label, tool = first(attributes, *_LABEL), first(attributes, *_TOOL)
    asked = _messages(attributes, _ASKED, "user")
    replies = _messages(attributes, _REPLIES, "assistant") or _ai_sdk_reply(attributes)
    if not (label or tool or asked or replies or first(attributes, "gen_ai.system")):
        return False
    span.kind = "tool" if tool else span_kind(label, root=root)
    # GenAI has many names for a model's operation, and its older versions have none.
    if span.kind != "tool" and label == first(attributes, _LABEL[-1]):
        span.kind = "agent" if str(label).startswith("invoke") else "model"
    span.name, span.call_id = str(tool or span.name), str(first(attributes, *_CALL_ID) or "")
    span.usage = (_tokens(attributes, _READ), _tokens(attributes, _WRITTEN))
    span.fill(first(attributes, *_INPUT), first(attributes, *_OUTPUT))
    if span.kind in ("tool", "step"):
        return True
    if span.kind == "model" or not span.asked:
        system = loaded(first(attributes, "gen_ai.system_instructions"))
        opening = [{"role": "system", "content": system}] if system else []
        span.asked = [*opening, *(asked or span.asked)]
    span.replies = replies or span.replies
    span.tools = _gathered(attributes, _TOOLS) or span.tools
    return True


def event_messages(name: str, body: dict[str, Any]) -> list[Any]:
    """Return the message in one of the deprecated GenAI events, such as `gen_ai.user.message`."""
    name, body = name.removeprefix("gen_ai."), body | mapping(body.get("gen_ai.event.content"))
    if name == "choice":
        return [{"role": "assistant", **(mapping(body.get("message")) or body)}]
    if name.endswith(".message"):
        return [{**body, "role": name.split(".")[0], "tool_call_id": body.get("id"), "id": None}]
    if not name.startswith(("client.", "content.")):
        return []
    return [*_messages(body, _ASKED, "user"), *_messages(body, _REPLIES, "assistant")]


def _tokens(attributes: dict[str, Any], paths: tuple[str, ...]) -> int:
    return int(float(first(attributes, *paths) or 0))


def _mlflow_value(key: str, value: Any) -> Any:
    """MLflow writes each of its attributes as JSON, even a string."""
    return json.loads(value) if key.startswith("mlflow.") and str(value)[:1] == '"' else value


def _ai_sdk_reply(attributes: dict[str, Any]) -> list[Any]:
    text, calls = (first(attributes, f"ai.response.{key}") for key in ("text", "toolCalls"))
    return [{"role": "assistant", "content": text, "tool_calls": calls}] if text or calls else []


def _messages(attributes: dict[str, Any], paths: tuple[str, ...], role: str) -> list[Any]:
    value = unbatched(_gathered(attributes, paths))
    if isinstance(value, str):
        if value.startswith("[") and first(attributes, paths[0]):
            raise ValueError(f"{paths[0]} is cut off, or is not JSON")
        return [{"role": role, "content": value}]
    if isinstance(value, dict):
        found = find_request(value) if role == "user" else find_response({"output": value})
        value = found.messages if found else [value]
    return [_message(one, role) if isinstance(one, dict) else one for one in value or ()]


def _message(message: dict[str, Any], role: str) -> dict[str, Any]:
    role_given = {} if first(message, "role", "type") else {"role": role}
    content = {"content": message["contents"]} if message.get("contents") else {}
    if name := message.get("function_call_name"):
        content["function_call"] = {
            "name": name,
            "arguments": message.get("function_call_arguments_json"),
        }
    return {**message, **role_given, **content}


def _gathered(attributes: dict[str, Any], paths: tuple[str, ...]) -> Any:
    """Return the first of these attributes, rebuilt if flattened, as in `prompt.0.role`."""
    for path in paths:
        whole = first(attributes, path)
        if path in ("llm.input_messages", "llm.output_messages", "llm.tools") and whole:
            return _nested(loaded(whole))
        prefix = f"{path}."
        flat = {k[len(prefix) :]: v for k, v in attributes.items() if k.startswith(prefix)}
        if whole or any(key[:1].isdigit() for key in flat):
            return whole or _nested({key: flat[key] for key in flat if key[:1].isdigit()})
    return None


def _nested(value: Any) -> Any:
    """Turn dotted keys into objects, and numbered keys into lists."""
    if not isinstance(value, dict):
        return [_nested(item) for item in value] if isinstance(value, list) else value
    groups: dict[str, Any] = {}
    for key, item in value.items():
        head, _, rest = key.partition(".")
        if rest and isinstance(groups.setdefault(head, {}), dict):
            groups[head] = {**groups[head], rest: item}
        elif not rest:
            groups[head] = item
    if groups and all(key.isdigit() for key in groups):
        return [_nested(groups[key]) for key in sorted(groups, key=int)]
    if len(groups) == 1 and (only := next(iter(groups))) in _WRAPPERS:
        return groups[only] if only == "json_schema" else _nested(groups[only])
    data = ("arguments", "content", "parameters")
    return {
        key: item if key in data and key in value else _nested(item) for key, item in groups.items()
    }

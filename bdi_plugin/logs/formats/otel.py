"""Reads OpenTelemetry spans that follow the GenAI conventions, present or deprecated."""

import re
from collections.abc import Iterator
from typing import Any

from bdi_plugin.logs.items import LogFormat, LogFragment
from bdi_plugin.logs.messages import (
    arguments,
    loaded,
    result_in,
)
from bdi_plugin.logs.spans import Span, first_batch, mapping, timestamp

_SPAN_KEYS = frozenset(
    "resourceSpans resource_spans scopeSpans spans traceId spanId span_id attributes".split()
)
_OPERATIONS = {"execute_tool": "tool", "invoke_agent": "agent", "invoke_workflow": "agent"}
_INDEXED = re.compile(r"(prompt|completion)\.(\d+)\.(?:tool_calls\.(\d+)\.)?(?:function\.)?(\w+)")


def otel_spans(record: dict[str, Any]) -> Iterator[Span]:
    """Yield the GenAI spans of an OTLP export, or of one span as the SDKs print it."""
    for key in ("resourceSpans", "resource_spans", "scopeSpans", "scope_spans", "spans"):
        if key in record:
            for inner in record[key]:
                yield from otel_spans(inner)
            return
    given = _attributes(record.get("attributes"))
    if not given:
        return
    context, status = mapping(record.get("context")), mapping(record.get("status"))
    failed = str(status.get("code", status.get("status_code"))) in (
        "2",
        "ERROR",
        "STATUS_CODE_ERROR",
    )
    kind: Any = (
        "tool"
        if "tool.name" in given
        else _OPERATIONS.get(given.get("operation.name", ""), "model")
    )
    names = {
        "start": ("startTimeUnixNano", "start_time_unix_nano", "start_time"),
        "end": ("endTimeUnixNano", "end_time_unix_nano", "end_time"),
    }
    start, end = (
        timestamp(next((record[key] for key in keys if key in record), 0))
        for keys in names.values()
    )
    read, written = (("input_tokens", "prompt_tokens"), ("output_tokens", "completion_tokens"))
    yield {
        "trace": str(
            record.get("traceId") or record.get("trace_id") or context.get("trace_id") or ""
        ),
        "id": str(record.get("spanId") or record.get("span_id") or context.get("span_id") or ""),
        "kind": kind,
        "start": start,
        "end": end,
        "error": str(status.get("message") or status.get("description") or "error")
        if failed
        else None,
        "thread": given.get("conversation.id"),
        "messages": _otel_messages(given, record.get("events") or []),
        "tools": given.get("tool.definitions"),
        "name": given.get("tool.name", ""),
        "call_id": given.get("tool.call.id", ""),
        "args": arguments(given["tool.call.arguments"]) if "tool.call.arguments" in given else None,
        "result": result_in(given.get("tool.call.result")),
        "has_result": "tool.call.result" in given,
        "usage": [
            int(given.get(f"usage.{new}") or given.get(f"usage.{old}") or 0)
            for new, old in (read, written)
        ],
    }


def _attributes(given: Any, prefix: str = "gen_ai.") -> dict[str, Any]:
    pairs = (
        given.items()
        if isinstance(given, dict)
        else ((a["key"], _any_value(a.get("value"))) for a in given or ())
    )
    return {key.removeprefix(prefix): value for key, value in pairs if key.startswith(prefix)}


def _any_value(value: Any) -> Any:
    if not isinstance(value, dict) or len(value) != 1:
        return value or None
    [(kind, inner)] = value.items()
    kind = kind.replace("_", "").lower()
    if kind == "arrayvalue":
        return [_any_value(item) for item in inner.get("values", ())]
    if kind == "kvlistvalue":
        return _attributes(inner.get("values"), "")
    return int(inner) if kind == "intvalue" else inner


def _otel_messages(given: dict[str, Any], events: list[Any]) -> list[Any]:
    system = loaded(given.get("system_instructions"))
    messages: list[Any] = [{"role": "system", "content": system}] if system else []
    for new, old, role in (
        ("input.messages", "prompt", "user"),
        ("output.messages", "completion", "assistant"),
    ):
        value = loaded(given.get(new, given.get(old)))
        if isinstance(value, str) and new in given:
            raise ValueError(f"gen_ai.{new} is cut off, or is not JSON")
        if isinstance(value, dict):
            value = (
                value.get("messages")
                or [c["message"] for c in value.get("choices", ())[:1]]
                or [value]
            )
        listed = (
            [{"role": role, "content": value}] if isinstance(value, str) else first_batch(value)
        )
        messages += listed or _indexed(given, old, role)
    for event in events:
        name = str(event.get("name")).removeprefix("gen_ai.")
        body = _attributes(event.get("attributes"), "") | mapping(_any_value(event.get("body")))
        body |= mapping(body.get("gen_ai.event.content"))
        if name == "choice":
            messages.append({"role": "assistant", **(mapping(body.get("message")) or body)})
        elif name.endswith(".message"):
            calls = loaded(body.get("tool_calls"))
            messages.append(
                {
                    **body,
                    "role": name.split(".")[0],
                    "tool_calls": calls,
                    "tool_call_id": body.get("id"),
                }
            )
    return messages


def _indexed(given: dict[str, Any], side: str, role: str) -> list[Any]:
    """Rebuild messages that were flattened into attributes such as `gen_ai.prompt.0.content`."""
    messages: dict[int, dict[str, Any]] = {}
    for key, value in given.items():
        if (found := _INDEXED.fullmatch(key)) and found[1] == side:
            message = messages.setdefault(int(found[2]), {"role": role, "tool_calls": {}})
            (message["tool_calls"].setdefault(found[3], {}) if found[3] else message)[found[4]] = (
                value
            )
    return [
        {**m, "tool_calls": list(m["tool_calls"].values())} for _, m in sorted(messages.items())
    ]


def _read(record: dict[str, Any]) -> Iterator[LogFragment] | None:
    if _SPAN_KEYS.isdisjoint(record) or "messages" in record:
        return None
    return (LogFragment("trace", span["trace"], span) for span in otel_spans(record))


FORMAT = LogFormat("OpenTelemetry", _read)

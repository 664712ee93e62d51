"""Reads the spans that hold an input and an output: Langfuse's, Braintrust's, Weave's and others'.

These tracers differ mostly in what they call each field, so one reader knows every spelling.
"""

from collections.abc import Callable, Iterator
from typing import Any

from bdi_plugin.logs.fields import first, loaded, mapping, timestamp
from bdi_plugin.logs.items import LogFormat, LogFragment
from bdi_plugin.logs.messages.reader import usage_in
from bdi_plugin.logs.payloads import find_request, find_tools
from bdi_plugin.logs.spans import Span, span_kind
from bdi_plugin.logs.threads import THREAD_FIELDS
from bdi_plugin.plans.values import as_text

_TRACE = ("root_span_id", "trace_id", "traceId")
_PARENT = (
    "parent_id",
    "parent_span_id",
    "parentObservationId",
    "parent_observation_id",
    "span_parents",
)
_LABEL = ("span_attributes.type", "span_type", "type", "kind", "attributes.weave.kind")
_START = ("started_at", "startTime", "start_time", "metrics.start", "timestamp", "created")
_END = ("ended_at", "endTime", "end_time", "metrics.end")
_THREAD = (*THREAD_FIELDS, "sessionId", "group_id", *(f"metadata.{key}" for key in THREAD_FIELDS))


def _span(record: dict[str, Any]) -> Iterator[LogFragment]:
    # The OpenAI Agents SDK keeps half of the fields one level down.
    record = {**record, **mapping(record.get("span_data"))}
    given, made = first(record, "input", "inputs"), first(record, "output", "outputs", "response")
    label = first(record, *_LABEL)
    if label is None and "model" in mapping(given) and find_request(mapping(given)):
        label = "llm"
    # Weave names a call `weave:///entity/project/op/NAME:hash`.
    name = str(first(record, "span_attributes.name", "name", "op_name") or "")
    name = name.rpartition("/op/")[2].partition(":")[0] if name.startswith("weave:") else name
    error = first(record, "error.data.error", "error.message", "error", "exception", "error_info")
    if record.get("level") == "ERROR":
        error = first(record, "statusMessage", "status_message") or "error"
    span = Span(
        span_kind(label, root=not first(record, *_PARENT)),
        str(first(record, "span_id", "id") or ""),
        name,
        timestamp(first(record, *_START)),
        timestamp(first(record, *_END)),
        as_text(error) if error else None,
        usage=usage_in({"usage": first(record, "usageDetails", "usage", "metrics")}),
    )
    if span.kind == "model":
        span.tools = find_tools(record)
    span.fill(given, made)
    yield span.of_trace(first(record, *_TRACE, "id"), first(record, *_THREAD))


def _langfuse(record: dict[str, Any]) -> Iterator[LogFragment]:
    trace = mapping(record.get("trace")) or record
    if "traceId" in trace:
        yield from _span(record)
        return
    yield from _span({**trace, "type": "agent"})
    for observation in loaded(record.get("observations") or trace.get("observations")) or ():
        # The list of traces has only the ids of their observations.
        if isinstance(observation, dict):
            parent = {"traceId": trace.get("id"), "parent_id": trace.get("id")}
            yield from _span({**observation, **parent})


def _is_langfuse(record: dict[str, Any]) -> bool:
    if "traceId" in record:
        return str(record.get("type")).isupper()
    whole = first(record, "trace.id") or {"id", "input"} <= record.keys()
    return bool(whole) and "observations" in record


def _is_span(record: dict[str, Any]) -> bool:
    placed = not record.keys().isdisjoint((*_PARENT, "span_id")) or first(record, *_LABEL)
    return bool(placed and first(record, *_TRACE) and {"input", "inputs"} & record.keys())


def _format(name: str, recognises: Callable[[dict[str, Any]], bool]) -> LogFormat:
    return LogFormat(name, lambda record: _span(record) if recognises(record) else None)


FORMATS = (
    LogFormat("Langfuse", lambda record: _langfuse(record) if _is_langfuse(record) else None),
    _format("OpenAI Agents SDK", lambda record: record.get("object") in ("trace", "trace.span")),
    _format("Braintrust", lambda record: "root_span_id" in record),
    _format("Weave", lambda record: "op_name" in record),
    _format("spans", _is_span),
)

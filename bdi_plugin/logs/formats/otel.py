"""Reads OpenTelemetry spans and events, in OTLP or as an SDK or a tracing back end exports them."""

from collections.abc import Iterator
from typing import Any

from bdi_plugin.logs.fields import first, loaded, mapping, timestamp
from bdi_plugin.logs.formats.conventions import event_messages, read_span, thread_of
from bdi_plugin.logs.items import LogFormat, LogItem
from bdi_plugin.logs.messages.types import Skipped
from bdi_plugin.logs.spans import Span

_GROUPS = (
    *("resourceSpans", "resource_spans", "scopeSpans", "scope_spans", "batches", "spans"),
    *("resourceLogs", "resource_logs", "scopeLogs", "scope_logs", "logRecords", "log_records"),
    *("instrumentationLibrarySpans", "data.spans"),
)
_TRACE = ("traceId", "trace_id", "traceID", "TraceId", "context.trace_id")
_SPAN = ("spanId", "span_id", "spanID", "SpanId", "context.span_id")
_PARENT = ("parentSpanId", "parent_span_id", "parent_id", "parentId", "ParentSpanId", "references")
_START = ("startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime", "timestamp")
_END = ("endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime")
_ATTRIBUTES = ("attributes", "SpanAttributes", "tags")
_NOT_OTEL = ("messages", "op_name", "root_span_id", "input", "inputs", "request", "response")


def _read(record: dict[str, Any]) -> Iterator[LogItem] | None:
    group = loaded(first(record, *_GROUPS))
    if isinstance(group, list) and "messages" not in record:
        return None if group and "input" in mapping(group[0]) else _items(record)
    if not record.keys().isdisjoint(_NOT_OTEL):
        return None
    attributed = any(key.partition(".")[0] in _ATTRIBUTES for key in record) or "body" in record
    return _items(record) if attributed and first(record, *_TRACE, *_SPAN) is not None else None


def _items(record: dict[str, Any]) -> Iterator[LogItem]:
    if isinstance(group := loaded(first(record, *_GROUPS)), list):
        for inner in group:
            yield from _items(inner)
        return
    attributes = _attributes(first(record, *_ATTRIBUTES))
    # A table has one column for each attribute.
    attributes |= {k.partition(".")[2]: record[k] for k in record if k.startswith("attributes.")}
    start = timestamp(first(record, *_START, "Timestamp", "timeUnixNano", "time_unix_nano"))
    end = timestamp(first(record, *_END)) or start + float(record.get("duration") or 0) / 1e6
    span = Span(
        "event",
        str(first(record, *_SPAN, "id") or ""),
        str(first(record, "name", "operationName", "SpanName") or ""),
        start,
        end,
        _error(record, attributes),
    )
    if "body" in record and (messages := _event(record)):
        span.asked = messages
    elif read_span(span, attributes, root=not first(record, *_PARENT)):
        for event in loaded(first(record, "events", "logs")) or ():
            span.replies = [*span.replies, *_event(event)]
    else:
        yield Skipped("span with no attributes of a model, a tool or an agent")
        return
    # An event with a model call's content has the id of that call's span.
    span.id += " event" if "eventName" in record and span.kind != "event" else ""
    yield span.of_trace(first(record, *_TRACE), thread_of(attributes))


def _event(event: dict[str, Any]) -> list[Any]:
    fields = _attributes(first(event, "attributes", "fields"))
    name = first(event, "eventName", "event_name", "name") or first(fields, "event.name", "event")
    return event_messages(str(name), fields | mapping(_any_value(event.get("body"))))


def _error(record: dict[str, Any], attributes: dict[str, Any]) -> str | None:
    code = first(record, "status.code", "status.status_code", "status_code", "StatusCode")
    code = str(code or first(attributes, "otel.status_code")).upper()
    if code not in ("2", "ERROR", "STATUS_CODE_ERROR") and attributes.get("error") is not True:
        return None
    message = first(record, "status.message", "status.description", "status_message")
    return str(message or first(attributes, "otel.status_description") or "error")


def _attributes(given: Any) -> dict[str, Any]:
    if isinstance(given := loaded(given), dict):
        return dict(given)
    return {pair["key"]: _any_value(pair.get("value")) for pair in given or ()}


def _any_value(value: Any) -> Any:
    """Unwrap one of OTLP's typed values, such as `{"stringValue": …}`."""
    if not isinstance(value, dict) or len(value) != 1:
        return None if value == {} else value
    [(key, inner)] = value.items()
    kind = key.replace("_", "").lower()
    if kind == "arrayvalue":
        return [_any_value(item) for item in inner.get("values", ())]
    if kind == "kvlistvalue":
        return _attributes(inner.get("values"))
    return int(inner) if kind == "intvalue" else inner if kind.endswith("value") else value


FORMAT = LogFormat("OpenTelemetry", _read)

"""Reads LangSmith runs, from the SDK, the CLI or a bulk export."""

from collections.abc import Iterator
from typing import Any

from bdi_plugin.logs.fields import first, loaded, mapping, timestamp
from bdi_plugin.logs.items import LogFormat, LogFragment
from bdi_plugin.logs.messages.parts import arguments
from bdi_plugin.logs.spans import Span, span_kind
from bdi_plugin.logs.threads import THREAD_FIELDS

_VERDICTS = ("correctness", "correct", "success", "score", "user_score", "user_feedback", "thumbs")


def _spans(run: dict[str, Any], trace: str | None = None) -> Iterator[LogFragment]:
    own = str(run.get("id") or run.get("run_id") or "")
    trace = str(run.get("trace_id") or trace or run.get("parent_run_id") or own)
    inputs, outputs, extra = (mapping(run.get(key)) for key in ("inputs", "outputs", "extra"))
    span = Span(
        span_kind(run["run_type"], root=not run.get("parent_run_id")),
        own,
        str(run.get("name") or ""),
        timestamp(run.get("start_time")),
        timestamp(run.get("end_time")),
        run.get("error") or None,
        tools=first(extra, "invocation_params.tools"),
    )
    if span.kind == "tool":
        # Older tracers log all the arguments as one text.
        text = inputs.get("input") if len(inputs) == 1 else None
        args = arguments(text) if isinstance(text, str) else None
        span.fill(args or inputs, outputs.get("output", outputs) if outputs else None)
    elif span.kind != "step":
        span.fill(inputs, outputs)
    scores = (first(run, f"feedback_stats.{key}.avg") for key in _VERDICTS if span.kind == "agent")
    score = next((s for s in scores if isinstance(s, int | float) and 0 <= s <= 1), None)
    if span.kind != "step":
        thread = first(mapping(extra.get("metadata")), "thread_id", "session_id", *THREAD_FIELDS)
        yield span.of_trace(trace, thread, score)
    for child in loaded(run.get("child_runs")) or ():
        yield from _spans({"parent_run_id": own, **child}, trace)


FORMAT = LogFormat("LangSmith", lambda record: _spans(record) if "run_type" in record else None)

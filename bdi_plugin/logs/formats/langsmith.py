"""Reads LangSmith runs, from the SDK, the CLI or a bulk export."""

from collections.abc import Iterator
from typing import Any

from bdi_plugin.errors import PlanSyntaxError
from bdi_plugin.limits import DEFAULT_LIMITS
from bdi_plugin.logs.items import LogFormat, LogFragment
from bdi_plugin.logs.messages import arguments, is_message, read_message, result_in
from bdi_plugin.logs.spans import Span, first_batch, mapping, timestamp
from bdi_plugin.plans.json_form import decode_literal
from bdi_plugin.plans.options import ParseOptions
from bdi_plugin.plans.text_reader import read_data

_VERDICTS = ("correctness", "correct", "success", "score", "user_score", "user_feedback", "thumbs")


def langsmith_spans(run: dict[str, Any], trace: str | None = None) -> Iterator[Span]:
    own = str(run.get("id") or run.get("run_id") or "")
    trace = str(run.get("trace_id") or trace or run.get("parent_run_id") or own)
    inputs, outputs, extra = (mapping(run.get(key)) for key in ("inputs", "outputs", "extra"))
    metadata, stats = mapping(extra.get("metadata")), mapping(run.get("feedback_stats"))
    scores = (mapping(stats.get(key)).get("avg") for key in _VERDICTS)
    span: Span = {
        "trace": trace,
        "id": own,
        "start": timestamp(run.get("start_time")),
        "end": timestamp(run.get("end_time")),
        "error": run.get("error") or None,
        "thread": metadata.get("thread_id") or metadata.get("session_id"),
    }
    if run["run_type"] == "llm":
        replies = [
            g.get("message") or {"role": "assistant", "content": g.get("text")}
            for g in first_batch(outputs.get("generations"))[:1]
        ]
        replies += [choice["message"] for choice in outputs.get("choices", ())[:1]]
        replies += [outputs] if is_message(outputs) else []
        tools = mapping(extra.get("invocation_params")).get("tools") or inputs.get("tools")
        yield {
            **span,
            "kind": "model",
            "messages": [*first_batch(inputs.get("messages")), *replies],
            "tools": tools,
        }
    elif run["run_type"] == "tool":
        output = outputs.get("output", outputs)
        text = (
            inputs["input"]
            if set(inputs) == {"input"} and isinstance(inputs["input"], str)
            else None
        )
        args = inputs if text is None else arguments(text) or _python_dict(text) or inputs
        said = read_message(output) if is_message(output) else None
        answered = said.results[0] if said and said.results else None
        if answered and answered.error:
            span["error"] = str(answered.value)
        result = answered.value if answered else result_in(output)
        yield {
            **span,
            "kind": "tool",
            "name": run["name"],
            "args": args,
            "result": result,
            "has_result": bool(outputs),
            "call_id": answered.id if answered else "",
        }
    elif not run.get("parent_run_id"):
        texts = [
            next((v for v in side.values() if isinstance(v, str)), "") for side in (inputs, outputs)
        ]
        messages = first_batch(outputs.get("messages"))
        given = first_batch(inputs.get("messages"))
        yield {
            **span,
            "kind": "agent",
            "messages": messages if len(messages) > len(given) else [*given, *messages],
            "request": texts[0],
            "answer": texts[1],
            "score": next((s for s in scores if isinstance(s, int | float) and 0 <= s <= 1), None),
        }
    for child in run.get("child_runs") or ():
        yield from langsmith_spans({"parent_run_id": own, **child}, trace)


def _python_dict(text: str) -> dict[str, Any] | None:
    """Parse a Python dict literal, since LangChain's older tracers log `str(arguments)`."""
    try:
        value = decode_literal(
            read_data(text, ParseOptions(DEFAULT_LIMITS)), ParseOptions(DEFAULT_LIMITS)
        )
    except PlanSyntaxError:
        return None
    return value if isinstance(value, dict) else None


def _read(record: dict[str, Any]) -> Iterator[LogFragment] | None:
    if "run_type" not in record:
        return None
    return (LogFragment("trace", span["trace"], span) for span in langsmith_spans(record))


FORMAT = LogFormat("LangSmith", _read)

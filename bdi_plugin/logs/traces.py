"""Builds a run from the spans of one trace."""

import hashlib
from typing import Any

from bdi_plugin.logs.conversations import runs_in, tools_in
from bdi_plugin.logs.messages import read_message
from bdi_plugin.logs.spans import Span
from bdi_plugin.records.run import Call, Feedback, Run


def run_of(spans: list[Span]) -> Run:
    """Build a run from the trace's most complete message list, filling gaps from its tool spans."""
    spans = sorted(
        {span["id"] or at: span for at, span in enumerate(spans)}.values(), key=lambda s: s["start"]
    )
    agent: Span = next((span for span in spans if span["kind"] == "agent"), Span())
    tools = tools_in({"tools": next((s["tools"] for s in reversed(spans) if s.get("tools")), None)})
    message_lists = [s["messages"] for s in spans if s["kind"] != "tool" and s.get("messages")]
    messages: list[Any] = max(reversed(message_lists), key=_completeness, default=[])
    if not _completeness(messages)[0]:
        if not agent.get("request"):
            raise ValueError("the trace holds no request; export it with its inputs and outputs")
        messages = [{"role": "user", "content": agent["request"]}]
    if (last := read_message(messages[-1])) and last.role == "user" and not last.results:
        messages = [*messages, {"role": "assistant", "content": agent.get("answer", "")}]
    *_, run = runs_in(messages, tools)

    steps = _with_spans(run.steps, [span for span in spans if span["kind"] == "tool"])
    usage = [s["usage"] for s in spans if s["kind"] == "model" and any(s.get("usage", ()))]
    turns = [
        t.but(input_tokens=u[0], output_tokens=u[1]) for t, u in zip(run.turns, usage, strict=False)
    ]
    error = agent.get("error") or (steps[-1].error if steps else None)
    thread = next((str(span["thread"]) for span in spans if span.get("thread")), None)
    score, started = agent.get("score"), spans[0]["start"]
    return run.but(
        id=hashlib.sha256(spans[0]["trace"].encode()).hexdigest()[:28]
        if spans[0]["trace"]
        else run.id,
        created=started or run.created,
        seconds=max(max(span["end"] for span in spans) - started, 0) if started else 0,
        thread=thread,
        steps=steps,
        turns=turns + run.turns[len(turns) :],
        status="failed" if error else "completed",
        error=error,
        feedback=[] if score is None else [Feedback(id="imported", score=score, source="hook")],
    )


def _completeness(messages: list[Any]) -> tuple[bool, int, int]:
    said = [one for one in map(read_message, messages) if one]
    return (
        any(one.role == "user" for one in said),
        sum(len(one.calls) + len(one.results) for one in said),
        len(said),
    )


def _with_spans(calls: list[Call], spans: list[Span]) -> list[Call]:
    """Add tool spans' times and outcomes to the calls. If there are no calls, make them too."""
    if not calls:
        # Without the model's messages, calls that overlap in time were asked for together.
        wave, busy_until = 0, 0.0
        for span in spans:
            wave += span["start"] >= busy_until
            busy_until = max(busy_until, span["end"])
            if span["args"] is None:
                raise ValueError("the trace holds no tool arguments; turn on content capture")
            calls = [
                *calls,
                Call(
                    id=span["call_id"],
                    tool=span["name"],
                    args=span["args"],
                    wave=wave,
                    status="unknown",
                ),
            ]
    left, filled = list(spans), []
    for call in calls:
        named = [span for span in left if span["name"] == call.tool]
        same = [s for s in named if call.id and s["call_id"] == call.id] or [
            s for s in named if s["args"] in (None, call.args)
        ]
        if same:
            left.remove(span := same[0])
            call = call.but(started=span["start"], seconds=max(span["end"] - span["start"], 0))
            if span["error"]:
                call = call.but(status="error", error=span["error"], result=None)
            elif call.status == "unknown" and span["has_result"]:
                call = call.but(status="ok", result=span["result"])
        filled.append(call)
    return filled

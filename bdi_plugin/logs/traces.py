"""Turns the spans of one trace into messages, and adds what only the spans know to the runs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from bdi_plugin.logs.messages.reader import read_messages
from bdi_plugin.logs.messages.types import LoggedCall, LoggedMessage
from bdi_plugin.logs.pairing import as_reported
from bdi_plugin.logs.spans import Span
from bdi_plugin.logs.threads import hashed_id
from bdi_plugin.plans.steps import SUBMIT
from bdi_plugin.records.run import Call, Run


@dataclass
class Trace:
    """What a trace says beside its messages."""

    id: str
    start: float
    end: float
    error: str | None
    opening: int
    """The index of the first message of this trace's own turns. Those before it are history."""
    calls: list[Span]
    lone_call: bool
    """Whether only model calls were traced, so that another trace may continue the last turn."""

    def completed(self, runs: list[Run], skip: Callable[[str], None]) -> list[Run]:
        """Give the trace's own runs their ids, times and outcomes."""
        left = list(self.calls)
        done: list[Run] = []
        for before_last, run in zip(range(len(runs) - 1, -1, -1), runs, strict=True):
            steps = [_with_span(call, left) for call in run.steps]
            error = (None if before_last else self.error) or (steps[-1].error if steps else None)
            key = f"{self.id}/{len(done)}" if before_last else self.id
            done.append(
                run.but(
                    id=hashed_id(key) if self.id else run.id,
                    created=self.start or run.created,
                    seconds=max(self.end - self.start, 0) / len(runs) if self.start else 0,
                    steps=[as_reported(call) for call in steps],
                    status="failed" if error else "completed",
                    error=error,
                )
            )
        for span in left:
            if span.kind == "tool":
                skip("tool span that no message asks for")
        return done


def read_trace(trace_id: str, given: list[Span]) -> tuple[list[LoggedMessage], Any, Trace]:
    """Return a trace's most complete list of messages, its tools, and the rest of what it says."""
    spans = sorted(_distinct(given), key=lambda span: span.start)
    agents = [span for span in spans if span.kind == "agent"]
    models = [span for span in spans if span.kind == "model"]
    calls = [s for s in spans if s.kind in ("tool", "step") and s.name != SUBMIT]
    read = [(read_messages(span.messages), span) for span in spans if span.asked or span.replies]
    messages, source = max(reversed(read), key=_completeness, default=([], spans[0]))
    if not _requests(messages):
        request = next((span.request for span in (*agents, *models) if span.request), None)
        if request is None:
            raise ValueError("the trace holds no request; export it with its inputs and outputs")
        messages = [LoggedMessage("user", request)]
    # The trace's first turn is the earliest that one of its model calls worked on.
    requests = _requests(messages)
    seen = (_requests(said) for said, span in read if span.kind == "model")
    first = min((len(one) for one in seen if one and one == requests[: len(one)]), default=0)
    opening = [at for at, message in enumerate(messages) if message.opens_turn][first - 1]
    made = _as_messages(_unasked(messages[opening:], source, calls))
    answer = next((span.answer for span in (*agents[:1], *models[-1:]) if span.answer), "")
    if (last := messages[-1]).is_answer:
        messages[-1:] = [*made, last]
    elif last.opens_turn or (answer and (calls or not last.calls)):
        messages += [*made, LoggedMessage("assistant", answer)]
    else:
        messages += made
    usages = [span.usage for span in models if any(span.usage)]
    replies = [message for message in messages if message.role == "assistant"]
    for reply, usage in zip(reversed(replies), reversed(usages), strict=False):
        reply.usage = usage
    start, end = next((s.start for s in spans if s.start), 0.0), max(s.end for s in spans)
    error = agents[0].error if agents else None
    trace = Trace(trace_id, start, end, error, opening, calls, len(models) == len(spans))
    return messages, next((span.tools for span in reversed(spans) if span.tools), None), trace


def _unasked(messages: list[LoggedMessage], source: Span, calls: list[Span]) -> list[Span]:
    """Return the tool spans that came after the messages of `source`, or that they leave out."""
    tools = [span for span in calls if span.kind == "tool"]
    if not any(message.calls for message in messages):
        return tools
    if messages[-1].is_answer or source.kind != "model":
        return []
    later = [span for span in tools if span.start > source.start]
    for call in messages[-1].calls:
        if own := [span for span in later if span.name == call.name]:
            later.remove(own[0])
    return later


def _distinct(given: list[Span]) -> list[Span]:
    """Keep the last copy of each span, and gather the events of a model call into one span."""
    spans = {span.id or at: span for at, span in enumerate(given) if span.kind != "event"}
    for event in (span for span in given if span.kind == "event"):
        span = spans.setdefault(f"{event.id} events", replace(event, kind="model", asked=[]))
        span.asked += event.asked
    return list(spans.values())


def _completeness(read: tuple[list[LoggedMessage], Span]) -> tuple[bool, int, int]:
    said = read[0]
    asked = any(message.role == "user" for message in said)
    return asked, sum(len(m.calls) + len(m.results) for m in said), len(said)


def _requests(messages: list[LoggedMessage]) -> list[str]:
    return [message.text for message in messages if message.opens_turn]


def _as_messages(spans: list[Span]) -> list[LoggedMessage]:
    """Write the messages that ask for these calls, together if they overlap in time."""
    messages: list[LoggedMessage] = []
    busy_until = 0.0
    for span in spans:
        if span.args is None:
            raise ValueError("the trace holds no tool arguments; turn on content capture")
        if not messages or span.start >= busy_until:
            messages.append(LoggedMessage("assistant"))
        busy_until = max(busy_until, span.end)
        messages[-1].calls.append(LoggedCall(span.call_id, span.name, span.args))
    return messages


def _with_span(call: Call, left: list[Span]) -> Call:
    """Add the time and the outcome of a call's span, and take that span out of `left`."""
    named = [span for span in left if span.name == call.tool]
    same = [s for s in named if call.id and s.call_id == call.id]
    same = same or [s for s in named if s.args in (None, call.args)]
    if not (same := same or [s for s in named if not s.call_id or not call.id]):
        return call
    left.remove(span := same[0])
    call = call.but(started=span.start, seconds=max(span.end - span.start, 0))
    if span.error:
        return call.but(status="error", error=span.error[:4000], result=None)
    if call.status == "unknown" and span.result:
        return call.but(status="ok", result=span.result.value)
    return call

"""Places a run's model calls and tool calls on a timeline."""

from typing import NamedTuple

from bdi_plugin import Run

_MOST_CALLS = 100


class Bar(NamedTuple):
    name: str
    state: str
    start: float
    seconds: float


def timeline(run: Run) -> tuple[list[Bar], float]:
    """Return a bar for each call, and the length of the timeline in seconds.

    A model call has no recorded start, so it is put in the first gap that fits it.
    """
    calls = [
        Bar(
            f"{call.step or ''} {call.tool}",
            call.status,
            max(call.started - run.created, 0),
            call.seconds,
        )
        for call in run.steps[:_MOST_CALLS]
        if call.started
    ]
    calls.sort(key=lambda bar: bar.start)
    bars, free, before = list(calls), 0.0, None
    for turn in (t for t in run.turns if t.seconds and t.kind not in ("shadow", "llm")):
        if (
            before
            and before.kind == turn.kind == "subgoal"
            and abs(before.seconds - turn.seconds) < 0.01
        ):
            start = bars[-1].start
        else:
            start = free
            if before and turn.kind == "host" and (before.accepted or before.kind == "host"):
                # This host call read the results of the tool calls that the previous one made.
                start = next((c.start + c.seconds for c in calls if c.start >= free), free)
            for call in calls:
                if call.start < start + turn.seconds or turn.kind == "answer":
                    start = max(start, call.start + call.seconds)
        if turn is run.turns[-1] and turn.kind == "host" and run.answer:
            start = max([start, *(call.start + call.seconds for call in calls)])
        bars.append(Bar(f"model: {turn.kind}", "model", start, turn.seconds))
        free, before = start + turn.seconds, turn
    bars.sort(key=lambda bar: bar.start)
    return bars, max([run.seconds, 1e-6, *(bar.start + bar.seconds for bar in bars)])

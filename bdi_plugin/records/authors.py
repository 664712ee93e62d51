"""Says who made each call of a run."""

from typing import Literal

from bdi_plugin.records.run import Call, Run

Author = Literal["adapter", "planner", "library", "host"]


def author_of(call: Call, run: Run) -> Author:
    """Return who made a call. "planner" is any model but an adapter that wrote a plan."""
    if call.step is None:
        return "host"
    accepted = [turn for turn in run.turns if turn.accepted]
    # An adapter's stages come first, and number their steps from s1.
    staged = sum(len(turn.step_confidences or ()) for turn in accepted)
    if call.step in (f"s{number}" for number in range(1, staged + 1)):
        return "adapter"
    if plans := [turn for turn in accepted if turn.kind in ("plan", "retry", "replan")]:
        return "adapter" if plans[min(call.revision, len(plans) - 1)].adapter else "planner"
    return run.planned_by or "library"


def is_write(call: Call, run: Run) -> bool:
    """Whether a call's tool is not declared read-only in its run, and is not a built-in step."""
    reads = (tool["name"] for tool in run.tools if tool.get("bdi", {}).get("read_only"))
    return not call.tool.startswith("bdi.") and call.tool not in reads


def handover_of(run: Run) -> str | None:
    """Return why a cascade handed a run over, if it did."""
    return next((turn.handover for turn in run.turns if turn.handover), None)

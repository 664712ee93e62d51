"""Finds the waves of a run before which the big model would still be called, and why."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from bdi_plugin.plans.steps import REPLAN
from bdi_plugin.records.lifting import lift
from bdi_plugin.records.run import Call, Run
from bdi_plugin.records.thread import Thread
from bdi_plugin.transcripts.results import went_through

Waves = Sequence[Sequence[Call]]

FAILS = "it failed, so the model had to read the error"
PICKED = "an argument is picked from a list that the model must read"


class Obstacle(NamedTuple):
    tool: str
    reason: str


def for_plans(
    run: Run, thread: Thread, waves: Waves, why_by_hand: Callable[[str], str | None]
) -> dict[int, Obstacle]:
    """Return the later waves that the first plan could not have included."""
    if len(waves) < 2:
        return {}
    found = {at: why for at in range(1, len(waves)) if (why := _before(waves, at, why_by_hand))}
    made = [(at, c) for at, wave in enumerate(waves) for c in wave if went_through(c)]
    steps = lift(run.but(steps=[call.but(status="ok") for _, call in made]), thread).steps
    stops = [index for index, step in enumerate(steps) if step.tool == REPLAN]
    for earlier, index in enumerate(stops):
        at, call = made[index - earlier]
        found.setdefault(at, Obstacle(call.tool, PICKED))
    return found


def for_an_adapter(waves: Waves, why_by_hand: Callable[[str], str | None]) -> dict[int, Obstacle]:
    """Return the waves from the first hand-over on, since the host then finishes the turn."""
    for at in range(len(waves)):
        if why := _before(waves, at, why_by_hand):
            return dict.fromkeys(range(at, len(waves)), why)
    return {}


def _before(waves: Waves, at: int, why_by_hand: Callable[[str], str | None]) -> Obstacle | None:
    failed = (Obstacle(c.tool, FAILS) for c in (waves[at - 1] if at else ()) if not went_through(c))
    left = (Obstacle(call.tool, why) for call in waves[at] if (why := why_by_hand(call.tool)))
    return next(failed, None) or next(left, None)

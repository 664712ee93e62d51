"""Judges a canary by how much of the work it does, which needs no scores."""

import time
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from bdi_adapters.canary import (
    MARGIN,
    SPOT_CHECK,
    Comparison,
    compare,
    paired,
    side_of,
    thread_of,
)
from bdi_adapters.manifest import RolloutState
from bdi_plugin import Run
from bdi_plugin.extend import CONTROL, MISTAKES, author_of, handover_of

_ENOUGH_PAIRS, _ENOUGH_IF_HURRIED = 200, 50
_LEAST_PAIRS, _MOST_TURNS, _MOST_SECONDS = 10, 10_000, 86_400


def judge_canary(
    rollout: RolloutState, runs: Sequence[Run], *, outdated: bool = False, hurried: bool = False
) -> tuple[Comparison, Comparison]:
    """Compare the canary with the live version by their work, and by feedback.

    The first comparison's `keep` is the verdict of both. Feedback that is decisive settles it, and
    feedback that leans against the canary holds up its promotion. Every trial ends in time,
    since nothing is trained while it lasts, and at once if a tool's new schema has `outdated` it.
    It is `hurried`, and needs fewer pairs, while the next training is waiting.
    """
    assert rollout.canary is not None
    runs = [run for run in runs if run.created >= rollout.canary.since]
    work, scores = _compare_work(rollout, runs), compare(rollout, runs)
    doubted = scores.pairs >= _LEAST_PAIRS and scores.canary < scores.live - MARGIN
    late = time.time() > rollout.canary.since + _MOST_SECONDS
    expired = outdated or late or len(runs) >= _MOST_TURNS
    keep = work.keep
    enough = _ENOUGH_IF_HURRIED if hurried else _ENOUGH_PAIRS
    if keep is None and (expired or work.pairs >= enough):
        untried = outdated and work.pairs < _LEAST_PAIRS
        keep = work.canary >= work.live - MARGIN and not untried
    if keep and doubted:
        keep = False if expired else None
    return work._replace(keep=keep if scores.keep is None else scores.keep), scores


def _compare_work(rollout: RolloutState, runs: Sequence[Run]) -> Comparison:
    sides: dict[bool, dict[str, list[float]]] = {True: defaultdict(list), False: defaultdict(list)}
    for run in runs:
        tried = run.adapter is not None or handover_of(run) not in (None, SPOT_CHECK)
        if tried and run.finished and (chosen := side_of(rollout, run)) is not None:
            sides[chosen][thread_of(run)].append(_work(run))
    return paired(*([fmean(own) for own in sides[side].values()] for side in (True, False)))


def _work(run: Run) -> float:
    """Return the adapter's share of a turn's calls: 1 if none was needed, 0 if it went wrong."""
    if run.status == "failed" or handover_of(run) in MISTAKES:
        return 0.0
    own = [author_of(call, run) == "adapter" for call in run.steps if call.tool not in CONTROL]
    return fmean(own or [1])

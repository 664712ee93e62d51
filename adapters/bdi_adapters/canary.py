"""Assigns traffic to a canary or a spot check, and judges a canary by its feedback."""

import hashlib
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from bdi_adapters.manifest import Canary, RolloutState
from bdi_adapters.registry import Registry
from bdi_plugin import Run, Store
from bdi_plugin.extend import MISTAKES

MARGIN = 0.05
SPOT_CHECK = "spot check"
_ODDS = 20.0
_STAKES = (0.02, 0.05, 0.1, 0.2, 0.4, 0.8)


class Comparison(NamedTuple):
    """The mean scores of the canary and the live version, and the verdict on the canary."""

    pairs: int
    canary: float
    live: float
    keep: bool | None
    """Whether to promote the canary, or None while the feedback is inconclusive."""

    def __str__(self) -> str:
        return f"{self.canary:.0%} against {self.live:.0%} on {self.pairs:,} pairs of threads"


def is_chosen(canary: Canary, run: Run) -> bool:
    """Whether the canary serves this run. All runs of one thread get the same answer."""
    return _drawn(f"{canary.since}/{thread_of(run)}", canary.share)


def is_spot_check(rollout: RolloutState, run: Run) -> bool:
    """Whether this turn is left to the host, so that the adapter can be compared with it."""
    return not run.evaluation and _drawn(run.id, rollout.spot_checks)


def _drawn(key: str, share: float) -> bool:
    digest = hashlib.sha256(key.encode(errors="replace")).digest()
    return int.from_bytes(digest[:4]) < share * 2**32


def thread_of(run: Run) -> str:
    return f"{run.namespace}/{run.thread or run.id}"


def verdict(differences: Iterable[float]) -> bool | None:
    """Test the paired differences in score, canary minus live, as they arrive.

    The result is False once the canary is shown to be worse, True once it is shown to be within
    `MARGIN`, and otherwise None. Each claim is a sequential betting test. Under its null
    hypothesis, the wealth ever reaches 20 with a probability of at most 5% (Ville's inequality),
    however often the test is checked.
    """
    worse, fine = [1.0] * len(_STAKES), [1.0] * len(_STAKES)
    for difference in differences:
        worse = [w * (1 - stake * difference) for w, stake in zip(worse, _STAKES, strict=True)]
        fine = [
            w * (1 + stake * (difference + MARGIN)) for w, stake in zip(fine, _STAKES, strict=True)
        ]
        for wealth, keep in ((worse, False), (fine, True)):
            if sum(wealth) >= _ODDS * len(_STAKES):
                return keep
    return None


def compare(rollout: RolloutState, runs: Iterable[Run]) -> Comparison:
    """Compare the canary's threads with the live version's.

    Each thread counts once, by its first score. Threads are paired in the order they were scored.
    """
    first: dict[str, tuple[float, bool, float]] = {}
    for run in runs:
        chosen = side_of(rollout, run)
        if run.mode == "plan" and chosen is not None and run.score is not None:
            # A plan that another model had to rescue is no credit to the adapter.
            handed = any(turn.handover in MISTAKES for turn in run.turns)
            score = 0.0 if handed or run.status != "completed" else run.score
            scored = (run.feedback[0].created, chosen, score)
            first[thread_of(run)] = min(first.get(thread_of(run), scored), scored)
    ordered = sorted(first.values())
    new, old = ([score for _, c, score in ordered if c == side] for side in (True, False))
    return paired(new, old)


def side_of(rollout: RolloutState, run: Run) -> bool | None:
    """Return whether a run counts for the canary or the live version, or None if for neither."""
    canary = rollout.canary
    assert canary is not None
    chosen = is_chosen(canary, run)
    served = run.adapter in (None, canary.version if chosen else rollout.live)
    return chosen if served and not run.evaluation else None


def paired(new: Sequence[float], old: Sequence[float]) -> Comparison:
    """Compare the canary's values with the live version's, pairing them in order."""
    differences = [a - b for a, b in zip(new, old, strict=False)]
    return Comparison(len(differences), _mean(new), _mean(old), verdict(differences))


def _mean(scores: Sequence[float]) -> float:
    return sum(scores) / max(len(scores), 1)


def review(registry: Registry, store: Store) -> Comparison | None:
    """Compare the canary with the live version, and promote or withdraw it if that is decisive."""
    if (canary := (rollout := registry.rollout()).canary) is None:
        return None
    since = datetime.fromtimestamp(canary.since)
    found = compare(rollout, store.runs(agent=registry.agent, scored=True, since=since))
    if found.keep is not None:
        done = "promoted" if found.keep else "withdrawn"
        reason = f"the canary {canary.version} was {done}: {found}"
        registry.settle(rollout, keep=found.keep, reason=reason)
    return found

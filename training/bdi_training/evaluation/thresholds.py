"""Calibrates the cascade's thresholds for reads and for writes, on held-out conversations."""

import math
from collections.abc import Sequence

from scipy.stats import beta

from bdi_adapters.manifest import Thresholds, WriteThreshold
from bdi_adapters.stages import MinConfidence
from bdi_training.evaluation.figures import wrong_writes
from bdi_training.evaluation.replay import PlannedCall, ReplayedTurn

CONFIDENCE_LEVEL = 0.9

_READS = (0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05)
_WRITES = (0.1, 0.3, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.97, 0.99, 0.995)
# The cost is in big-model calls. The host makes the right call anyway, but reads one more result.
_COST_OF_A_WRONG_READ = 0.25


def behind_cascade(
    turns: Sequence[ReplayedTurn], min_confidence: MinConfidence
) -> list[ReplayedTurn]:
    """Simulate how the replayed turns would have gone with these confidence thresholds.

    Decoding is greedy, so a threshold only ever cuts a turn short, and one replay serves for all.
    """
    cut = []
    for turn in turns:
        kept: tuple[PlannedCall, ...] = ()
        for call in turn.planned:
            earlier = (one.confidence for one in kept)
            if not min_confidence.allows(call.confidence, earlier, writes=call.writes):
                break
            kept += (call,)
        missing = turn.logged - sum(call.logged for call in kept)
        cut.append(turn._replace(planned=kept, big_calls=missing + 1))
    return cut


def calibrate_thresholds(turns: Sequence[ReplayedTurn], rate: float) -> Thresholds:
    """Choose the read threshold, and bound the wrong-write rate at each write threshold.

    `turns` is a replay of the adapter without the cascade. `rate` is the share of writing turns
    that may have a wrong write.
    """

    def gain(reads: float) -> float:
        kept = [
            c for turn in behind_cascade(turns, MinConfidence(reads, 0.8)) for c in turn.planned
        ]
        return sum(1 if c.logged else -_COST_OF_A_WRONG_READ * (not c.writes) for c in kept)

    def tried(least: MinConfidence) -> WriteThreshold:
        wrong, wrote = wrong_writes(behind_cascade(turns, least))
        bound = upper_bound(wrong, wrote)
        return WriteThreshold(confidence=least.writes, turns=wrote, wrong=wrong, bound=bound)

    reads = max(_READS, key=gain)
    alone, joint = (
        [tried(MinConfidence(reads, writes, joint)) for writes in _WRITES]
        for joint in (False, True)
    )
    return Thresholds(reads=reads, writes=alone, joint_writes=joint, wrong_writes=rate)


def with_parent(own: Thresholds, parent: Thresholds) -> Thresholds:
    """Count a parent's trials too, if an adapter's own are too few to let it write at all.

    This is for logs in which the parent did the easy turns itself, so that the turns left to
    calibrate on are few, and harder than the traffic. It applies only to a threshold at which the
    parent was safe, and at which the adapter's own rate of wrong writes is within the limit,
    on enough turns to have shown that if none were wrong.
    """
    if own.for_writes() < math.inf:
        return own
    rate, writes = own.wrong_writes, []
    safe = {one.confidence: one for one in parent.joint_writes if one.bound <= rate}
    for one in own.joint_writes:
        before = safe.get(one.confidence)
        if before and upper_bound(0, one.turns) <= rate and one.wrong <= rate * one.turns:
            both = upper_bound(one.wrong + before.wrong, one.turns + before.turns)
            one = one.model_copy(update={"bound": min(both, one.bound)})
        writes.append(one)
    return own.model_copy(update={"joint_writes": writes})


def upper_bound(wrong: int, trials: int) -> float:
    """Return the one-sided Clopper-Pearson upper bound on the true error rate."""
    return float(beta.ppf(CONFIDENCE_LEVEL, wrong + 1, trials - wrong)) if wrong < trials else 1.0


def explain(thresholds: Thresholds) -> str:
    """Tell the user what the cascade will let the adapter do, and why."""
    rate, writes = thresholds.wrong_writes, thresholds.for_writes()
    if writes < math.inf:
        return (
            f"The cascade makes a read from a confidence of {thresholds.reads:g}, and a write from "
            f"{writes:g}, which keeps wrong writes under {rate:.1%}."
        )
    best = min(thresholds.joint_writes or thresholds.writes, key=lambda one: one.bound)
    needed = math.log(1 - CONFIDENCE_LEVEL) / math.log(1 - rate) if 0 < rate < 1 else math.inf
    too_few = best.turns < needed < math.inf
    remedy = f"That takes at least {math.ceil(needed):,} such turns. " if too_few else ""
    return (
        "The adapter does reads only, and leaves every write to the host. The held-out "
        f"conversations do not show that its wrong writes stay under {rate:.1%}: at "
        f"best it wrote in {best.turns:,} turns, {best.wrong:,} of them wrongly. {remedy}"
        "Train on more conversations, or raise --gate-tasks or --wrong-writes."
    )

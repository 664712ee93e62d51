"""Calibrates when to trust an adapter, from a request's novelty and the adapter's confidence."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from bdi_adapters.manifest import Calibration
from bdi_plugin.extend import identifiers

# In scripts written without spaces, each character is a word.
_WORD = re.compile(r"[\u2e80-\U0010ffff]|[^\W\d_\u2e80-\U0010ffff]+")
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')
_MOST_WORDS = 50_000
_FAMILIAR_SHARE = 0.95


def words_of(request: str, plan: str) -> set[str]:
    """Return hashes of the request's words, except ids and words that the plan copies as values."""
    for token in identifiers(request):
        request = request.replace(token, " ")
    copied = set(_WORD.findall(" ".join(_QUOTED.findall(plan)).casefold()))
    own = set(_WORD.findall(request.casefold())) - copied
    return {hashlib.sha256(word.encode(errors="replace")).hexdigest()[:8] for word in own}


def novelty(known: frozenset[str], request: str, plan: str) -> float:
    """Return the share of the request's words whose hashes are not in `known`."""
    words = words_of(request, plan)
    return len(words - known) / len(words) if words else 0.0


def calibrate(
    trained: Iterable[tuple[str, str]],
    inherited: frozenset[str],
    trials: Sequence[tuple[str, str, float, bool]],
) -> Calibration:
    """Learn the known words, and the highest novelty at which a request counts as familiar.

    Args:
        trained: The request and the plan of each training example.
        inherited: The word hashes of the parent adapter.
        trials: The request, plan, confidence and success of each gate task.
    """
    counts = Counter(word for pair in trained for word in words_of(*pair))
    # A word that occurs in only one request may be personal data, so it is not kept.
    known = inherited | {word for word, count in counts.most_common(_MOST_WORDS) if count > 1}
    shares = [novelty(known, request, plan) for request, plan, _, _ in trials]
    right = sorted(share for share, trial in zip(shares, trials, strict=True) if trial[3])
    most = right[math.ceil(_FAMILIAR_SHARE * len(right)) - 1] if right else 0.0
    familiar = [trial[2:] for share, trial in zip(shares, trials, strict=True) if share <= most]
    return Calibration(words=known, novelty=most, trials=sorted(familiar, reverse=True))


def threshold(calibration: Calibration, precision: float) -> float:
    """Return the lowest confidence at which the gate's trials reach `precision`, or infinity.

    One extra failure is counted, so that a handful of successes cannot show a high precision.
    """
    lowest, wins = math.inf, 0
    for count, (confidence, success) in enumerate(sorted(calibration.trials, reverse=True), 1):
        wins += success
        if success and wins / (count + 1) >= precision:
            lowest = confidence
    return lowest

"""Samples each task until it is solved, and avoids the attempts that failed in earlier rounds.

A converged policy is sure of itself, so independent samples of a task are mostly all right or all
wrong, and teach nothing. Taking the failures' probability away, as in sampling without replacement
(arXiv 2002.09067), leaves the successes as likely against each other as they were.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from bdi_adapters.backend import Request
from bdi_training.optim.samples import SampledTurn

# Where rounding or the grammar leaves nothing else, a failure can still be repeated.
_LEAST_FACTOR = 1e-9


class Attempt(Protocol):
    @property
    def turns(self) -> Sequence[SampledTurn]: ...

    @property
    def score(self) -> float: ...


T = TypeVar("T")
A = TypeVar("A", bound=Attempt)


def until_solved(
    tasks: Sequence[T], most: int, attempt: Callable[[list[tuple[T, list[A]]]], list[A]]
) -> list[list[A]]:
    """Return each task's attempts, at most `most`, which end with the round that scored 1.

    `attempt` makes one attempt for each pair of a task and its failures so far. Later rounds have
    fewer tasks, so they make more attempts at each.
    """
    groups: list[list[A]] = [[] for _ in tasks]
    made = 0
    while made < most:
        size = min(made // 4 + 1, most - made)
        left = [at for at, group in enumerate(groups) if all(map(_is_avoidable, group))] * size
        if not left:
            break
        for at, one in zip(left, attempt([(tasks[at], groups[at][:]) for at in left]), strict=True):
            groups[at].append(one)
        made += size
    return groups


def attempt_groups(
    tasks: Sequence[T],
    size: int,
    attempt: Callable[[list[tuple[T, list[A]]]], list[A]],
    *,
    search: bool,
) -> list[list[A]]:
    """Return each task's attempts: those of a search, or else `size` independent ones."""
    if search:
        return until_solved(tasks, size, attempt)
    made = attempt([(task, []) for task in tasks for _ in range(size)])
    return [made[at : at + size] for at in range(0, len(made), size)]


def _is_avoidable(attempt: Attempt) -> bool:
    """Whether it is a failure of the policy's. If it wrote nothing, trying again will not help."""
    return attempt.score < 1 and bool(attempt.turns)


def avoiding(request: Request, failures: Sequence[Attempt]) -> Request:
    """Discount each start of a reply by the chance that it leads on to one of the failures."""
    spent = defaultdict[tuple[int, ...], float](float)
    distinct = {tuple(turn.sample.tokens for turn in one.turns): one for one in failures}
    for failure in distinct.values():
        rest = 0.0
        for turn in reversed(failure.turns):
            same = (turn.request.chat, turn.request.opening) == (request.chat, request.opening)
            for at, logprob in reversed([*enumerate(turn.sample.logprobs or ())]):
                if same:
                    spent[turn.sample.tokens[: at + 1]] += math.exp(rest)
                rest += logprob
    factors = ((start, max(1 - share, _LEAST_FACTOR)) for start, share in spent.items())
    return request._replace(discounts=tuple(factors))

"""The curriculum, which chooses the tasks for each training step."""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")

_FIRST_SHARE, _ALL_BY = 0.55, 0.9
_FLOOR, _MEMORY = 0.15, 0.7


class Curriculum(Generic[T]):
    """Samples from the smaller tasks at first, and adds larger ones as training goes on.

    Sampling favours failing categories, rare categories, and short tasks, which teach as much in
    less time. `failing` holds each category's recent failure rate, and is updated in place.
    """

    def __init__(
        self,
        items: Sequence[T],
        size: Callable[[T], float],
        category: Callable[[T], str],
        failing: dict[str, float],
    ) -> None:
        self.items, self.category, self.failing = sorted(items, key=size), category, failing
        kinds = Counter(map(category, items))
        self.priors = [1 / (1 + size(i)) / kinds[category(i)] ** 0.25 for i in self.items]

    def draw(self, count: int, done: float, rng: random.Random) -> list[T]:
        share = min(_FIRST_SHARE + (1 - _FIRST_SHARE) * done / _ALL_BY, 1.0)
        reached = self.items[: max(round(share * len(self.items)), count)]
        weights = [
            prior * (_FLOOR + self.failing.get(self.category(item), 1.0))
            for item, prior in zip(reached, self.priors, strict=False)
        ]
        return rng.choices(reached, weights, k=count)

    def note(self, item: T, success: float) -> None:
        """Update the failure rate of the item's category with a success rate from 0 to 1."""
        before = self.failing.get(name := self.category(item), 1.0)
        self.failing[name] = _MEMORY * before + (1 - _MEMORY) * (1 - success)

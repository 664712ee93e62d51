"""A planner's metrics on replayed conversations, and their summary in words."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from bdi_training.evaluation.replay import ReplayedTurn


class Share(NamedTuple):
    part: int
    of: int

    @property
    def rate(self) -> float | None:
        return self.part / self.of if self.of else None

    def __str__(self) -> str:
        return f"{self.part / self.of:.1%} ({self.part:,} of {self.of:,})" if self.of else "-"


class Figures(NamedTuple):
    right: Share
    """Of the turns with calls, those in which the planner alone made exactly the logged calls."""
    quiet: Share
    """Of the turns without calls, those in which it made none."""
    wrong_writes: Share
    """With the cascade: of the turns in which it wrote, those with a write that the log lacks."""
    big_calls: Share
    """With the cascade: the big model's calls, over the logged agent's."""
    floor: Share
    """The lowest possible `big_calls`, reached if the big model only writes the answers."""

    def as_dict(self) -> dict[str, Any]:
        counts = {name: list(share) for name, share in self._asdict().items()}
        return {**{name: share.rate for name, share in self._asdict().items()}, "counts": counts}

    def in_words(self) -> str:
        saved, most = (1 - (share.rate or 0) for share in (self.big_calls, self.floor))
        wrong, wrote = self.wrong_writes
        writes = (
            f"It wrote in {wrote:,} turns, and {wrong:,} of them ({wrong / wrote:.1%}) had a "
            "wrong write."
            if wrote
            else "It made no write, and so no wrong one."
        )
        return (
            f"The adapter saves {saved:.0%} of the big model's calls; making every tool call "
            f"would save {most:.0%}. {writes}"
        )


def figures_of(alone: Sequence[ReplayedTurn], cascade: Sequence[ReplayedTurn]) -> Figures:
    """Compute the metrics from the same turns replayed without and with the cascade."""
    calling = [turn.matches for turn in alone if turn.logged]
    silent = [turn.matches for turn in alone if not turn.logged]
    # The logged agent made one model call for each tool call, and one to answer.
    logged = sum(turn.logged + 1 for turn in cascade)
    return Figures(
        Share(sum(calling), len(calling)),
        Share(sum(silent), len(silent)),
        wrong_writes(cascade),
        Share(sum(turn.big_calls for turn in cascade), logged),
        Share(len(cascade), logged),
    )


def wrong_writes(turns: Sequence[ReplayedTurn]) -> Share:
    """Count the turns with a wrong write, out of those in which the planner wrote."""
    writes = [[call.logged for call in turn.planned if call.writes] for turn in turns]
    return Share(sum(not all(own) for own in writes), sum(map(bool, writes)))

"""A vote among the lines that an adapter wrote at one point of a turn."""

import difflib
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from bdi_training.optim.online import USUAL_LINES
from bdi_training.optim.samples import Sample, SampledTurn

_DOUBT_PER_FAULT = 0.01


class Ballot(NamedTuple):
    """A sampled line, with a key for the call that it makes, which is "" if it is unusable."""

    sampled: SampledTurn
    call: str
    faults: int

    def as_lesson(self) -> Sample:
        """Return the line as a supervised sample."""
        line = self.sampled.sample
        return Sample(line.prompt, line.tokens, weight=1 / USUAL_LINES)


class LineVote:
    """Each call gets its lines' probability, which is its share of a vote with endless samples.

    Each fault of grounding then divides that by a hundred.
    """

    def __init__(self, ballots: Sequence[Ballot]) -> None:
        self.ballots, self.unseen = ballots, 1.0
        self.support = defaultdict[str, float](float)
        for one in {ballot.sampled.sample.tokens: ballot for ballot in ballots}.values():
            self.unseen -= (chance := math.exp(sum(one.sampled.sample.logprobs or ())))
            if one.call:
                self.support[one.call] += chance * _DOUBT_PER_FAULT**one.faults

    @property
    def winner(self) -> Ballot | None:
        """The first line of the call that leads."""
        voters = (ballot for ballot in self.ballots if ballot.call)
        return max(voters, key=lambda ballot: self.support[ballot.call], default=None)

    @property
    def decided(self) -> bool:
        """Whether the winner has more than all the lines that were not sampled."""
        return max(self.support.values(), default=0) > self.unseen

    def agreement(self, *, exact: bool) -> list[float]:
        """Return how like the winner each line is, from 0 to 1."""
        if (winner := self.winner) is None:
            return [0.0] * len(self.ballots)
        if exact:
            return [float(ballot.call == winner.call) for ballot in self.ballots]
        return [difflib.SequenceMatcher(None, b.call, winner.call).ratio() for b in self.ballots]

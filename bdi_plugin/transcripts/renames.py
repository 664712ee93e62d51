"""Gives older calls a renamed parameter's new name, if its values show that it means the same."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from bdi_plugin.plans.identifiers import mentions
from bdi_plugin.records.run import Call, Run
from bdi_plugin.transcripts.results import fields_of, identity, went_through

_LEAST_CALLS, _MOST_CALLS, _RECENT_RESULTS = 20, 60, 30
_LEAST_ALIKE, _MOST_SHIFT = 0.5, 0.25

Chains = Sequence[list[Run]]
Origin = tuple[str, ...]


class Rename(NamedTuple):
    """A tool whose schemas differ by one parameter that went, and one that came."""

    tool: str
    old: str
    new: str

    def is_plain(self, chains: Chains) -> bool:
        """Whether the values under both names come from the same places, about as often.

        An id that is still copied from the same field passes. Dollars that became cents do not,
        since they are no longer the number that the user said, or that a result held.
        """
        old, new = (
            list(islice(self._origins(chains, name), _MOST_CALLS)) for name in (self.old, self.new)
        )
        if min(len(old), len(new)) < _LEAST_CALLS:
            return False
        before, now = (Counter(one for own in side for one in own) for side in (old, new))
        shift = max(abs(before[one] / len(old) - now[one] / len(new)) for one in before | now)
        alike = sum(not own.isdisjoint(before) for own in new)
        return shift <= _MOST_SHIFT and alike >= _LEAST_ALIKE * len(new)

    def applied(self, run: Run) -> Run:
        """Return the run with the new name in its calls. A corrected run stays as it is."""
        if run.correction is not None or not any(map(self._is_old, run.steps)):
            return run
        return run.but(steps=[self._renamed(c) if self._is_old(c) else c for c in run.steps])

    def _is_old(self, call: Call) -> bool:
        return call.tool == self.tool and self.old in call.args and self.new not in call.args

    def _renamed(self, call: Call) -> Call:
        return call.but(args={self.new if k == self.old else k: v for k, v in call.args.items()})

    def _origins(self, chains: Chains, name: str) -> Iterator[set[Origin]]:
        """Yield where each value could have come from, latest conversations first."""
        for chain in reversed(chains):
            made = [(run, call) for run in chain for call in run.steps if went_through(call)]
            for at, (run, call) in enumerate(made):
                if call.tool == self.tool and name in call.args:
                    value = identity(call.args[name])
                    origins: set[Origin] = {("constant", value.casefold())}
                    if mentions(run.request, value):
                        origins.add(("the user's message",))
                    for _, earlier in made[max(at - _RECENT_RESULTS, 0) : at]:
                        origins |= _holders(earlier, value)
                    yield origins


def _holders(call: Call, value: str) -> set[Origin]:
    return {
        ("result", call.tool, field)
        for field, places in fields_of(call.result).items()
        if any(identity(held) == value for _, held in places)
    }

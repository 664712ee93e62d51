"""A vote among the first stages that an adapter wrote for one turn of a conversation."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from bdi_adapters.voting import tally
from bdi_plugin import Plan, Run

_WORD = re.compile(r"[^\W\d_]+|[1-9][0-9]*")
_STEM = 4


class StageVote:
    """Votes first on the tools and parameters, and then on their values.

    A stage that failed verification has no vote. If some stages take all of their values from the
    conversation, only those vote on the values. The attributes are those of `PlanVote`.
    """

    def __init__(self, runs: Sequence[Run], likeness: Callable[[Plan, Plan], float]) -> None:
        plans = [None if run.error or run.plan is None else run.plan.canonical() for run in runs]
        outlines = Counter(_outline(plan) for plan in plans if plan is not None).most_common(2)
        decided = outlines and [votes for _, votes in outlines[1:]] != [outlines[0][1]]
        plans = [
            p if decided and p is not None and _outline(p) == outlines[0][0] else None
            for p in plans
        ]
        said = _stems(runs[0].said)
        grounded = [p if p is not None and _stems(_values(p)) <= said else None for p in plans]
        self.plans = grounded if any(plan is not None for plan in grounded) else plans
        self.winner, self.agreement = tally(self.plans, likeness)


def _outline(plan: Plan) -> tuple[tuple[str, ...], ...]:
    return tuple((step.tool, *sorted(step.args)) for step in plan.steps)


def _values(plan: Plan) -> str:
    return " ".join(text for step in plan.steps for text in step.literals())


def _stems(text: str) -> set[str]:
    return {word[:_STEM] for word in _WORD.findall(text.casefold())}

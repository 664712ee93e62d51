"""Majority voting among sampled plans. It needs no label, so both serving and TTRL use it."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache

from bdi_plugin import Catalog, Plan, PlanSyntaxError, Run
from bdi_plugin.extend import (
    ASK,
    CONTROL,
    identifiers,
    leaves,
    literals,
    mentions,
    problems_with,
    shape_at,
    step_label,
)

_NUMBER = re.compile(r"(?<![\w.@:/,-])[0-9]+(?:\.[0-9]+)?(?![\w@:/-]|[.,][0-9])")


def identical(first: Plan, second: Plan) -> float:
    """Return 1 if two canonical plans are equal, and otherwise 0."""
    return float(first == second)


def similarity(first: Plan, second: Plan) -> float:
    """Return the Jaccard index of two plans' steps and edges, by tool and arguments, not by id."""
    ours, theirs = _elements(first), _elements(second)
    return (ours & theirs).total() / (ours | theirs).total() if ours or theirs else 1.0


def _elements(plan: Plan) -> Counter[tuple[str, ...]]:
    labels = [step_label(step) for step in plan.steps]
    edges = [
        (labels[p], labels[c]) for c, parents in enumerate(plan.graph.parents) for p in parents
    ]
    return Counter([*((one,) for one in labels), *edges])


class PlanVote:
    """A vote among plans for one request, in which only valid, grounded plans take part.

    `winner` is the index of the winning text, or None on a tie or with no voters. `agreement` has
    each text's similarity to the winner, and is 0 for the texts that could not vote.
    """

    def __init__(
        self,
        texts: Sequence[str | None],
        run: Run,
        catalog: Catalog,
        ends: Collection[str] | None,
        likeness: Callable[[Plan, Plan], float] = identical,
    ) -> None:
        ballot = cache(lambda text: _ballot(text, run, catalog, ends))
        self.plans: list[Plan | None] = [(text and ballot(text)) or None for text in texts]
        # Plans that do nothing are trivially grounded, so they count only if they make up at least
        # half of the samples.
        idle = [plan for plan in self.plans if plan and {s.tool for s in plan.steps} <= {ASK}]
        if 2 * len(idle) < len(texts):
            self.plans = [None if plan in idle else plan for plan in self.plans]
        self.winner, self.agreement = tally(self.plans, likeness)


def tally(
    plans: Sequence[Plan | None], likeness: Callable[[Plan, Plan], float]
) -> tuple[int | None, list[float]]:
    """Return the index of the plan most like the others, and each plan's likeness to it."""
    voters = [plan for plan in plans if plan is not None]
    firsts = {plans.index(plan): plan for plan in voters}
    support = {at: round(sum(likeness(p, v) for v in voters), 9) for at, p in firsts.items()}
    best = [at for at, votes in support.items() if votes == max(support.values())]
    if len(best) != 1:
        return None, [0.0] * len(plans)
    return best[0], [0.0 if plan is None else likeness(plan, firsts[best[0]]) for plan in plans]


def _ballot(text: str, run: Run, catalog: Catalog, ends: Collection[str] | None) -> Plan | None:
    try:
        plan = Plan.parse(text)
    except PlanSyntaxError:
        return None
    valid = not problems_with(plan, run, catalog)
    return plan.canonical() if valid and is_grounded(plan, run, catalog, ends) else None


def is_grounded(plan: Plan, run: Run, catalog: Catalog, ends: Collection[str] | None) -> bool:
    """Whether a plan invents no value, uses the request's values, and has no idle step.

    A step is idle if it repeats another, or is a look-up that feeds nothing although its tool,
    not being among `ends`, has only ever been called to feed another.
    """
    said = run.said
    if not all(mentions(said, value) for value in _copied(plan, catalog)):
        return False
    written = "\n".join(text for step in plan.steps for text in step.literals())
    numbers = literals([float(number) for number in _NUMBER.findall(run.request)])
    if not all(mentions(written, value) for value in [*identifiers(run.request), *numbers]):
        return False
    calls = Counter((step_label(step), step.inputs) for step in plan.steps)
    used = {name for step in plan.steps for name in step.inputs}
    unused = {s.tool for s in plan.steps if s.id not in used and not catalog.writes(s.tool)}
    idle = ends is not None and unused - CONTROL - set(ends)
    return not idle and max(calls.values(), default=1) == 1


def _copied(plan: Plan, catalog: Catalog) -> Iterator[str]:
    """Yield the values that must come from the conversation: single words, numbers and ids."""
    for step in plan.steps:
        for path, leaf in leaves(step.args):
            shape = shape_at(catalog[step.tool].takes, path) if step.tool in catalog else None
            offered = shape and shape.offers(leaf)
            for text in () if offered or leaf in (0, 1) else literals(leaf):
                alone = isinstance(leaf, str | int | float) and len(text.split()) == 1
                yield from [text] if alone and shape else identifiers(text)

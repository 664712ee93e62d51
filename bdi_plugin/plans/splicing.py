"""Fits a revision or a subgoal's steps into the whole plan, so that the whole can be verified."""

from collections.abc import Callable, Collection
from dataclasses import replace

from bdi_plugin.plans.plan import Plan
from bdi_plugin.plans.steps import Step, fresh_id


def revised(
    whole: Plan,
    finished: Collection[str],
    used: Collection[str],
    rest: Plan,
    writes: Callable[[str], bool],
) -> Plan:
    """Return a plan of the finished steps of `whole`, followed by the new steps in `rest`.

    A step that only restates a finished one is dropped, unless it is a stale read. A new step is
    renamed if its id is in `used`, which holds every id that has ever been tried.
    """
    kept = [
        replace(step, after=tuple(name for name in step.after if name in finished))
        for step in whole.steps
        if step.id in finished
    ]
    old = {step.id: step for step in kept}
    ends = tuple(name for name in old if not any(name in step.depends_on for step in kept))
    taken = {*used, *old, *rest.by_id}
    stale = _stale_reads(Plan(tuple(kept)), rest, writes)
    names: dict[str, str] = {}
    new: list[Step] = []
    for step in rest.steps:
        # As in Python, a reused id means the old step until after the line that reassigns it.
        step = replace(step.renamed(names), id=step.id)
        if _restates(step, old) and step.id not in stale:
            continue
        if step.id in old or step.id in used:
            names[step.id] = fresh_id(step.id, taken)
            taken.add(names[step.id])
        new.append(replace(step, id=names.get(step.id, step.id)))
    later = {name: other for name, other in names.items() if name not in old}
    steps = [replace(step.renamed(later), id=step.id) for step in new]
    return replace(rest, steps=(*kept, *_after(steps, ends)))


def _restates(step: Step, old: dict[str, Step]) -> bool:
    return step.id in old and replace(step, after=()) == replace(old[step.id], after=())


def _stale_reads(done: Plan, rest: Plan, writes: Callable[[str], bool]) -> set[str]:
    """Return the ids of finished reads to repeat, since a write followed or will precede them.

    A read that feeds a restated write is left out, because a new result would make a new write.
    """

    def writing(plan: Plan, *, restated: bool | None = None) -> int:
        return sum(
            1 << at
            for at, step in enumerate(plan.steps)
            if writes(step.tool) and restated in (None, _restates(step, done.by_id))
        )

    finished, again, new = (
        writing(done),
        writing(rest, restated=True),
        writing(rest, restated=False),
    )
    return {
        step.id
        for at, step in enumerate(rest.steps)
        if step.id in done.by_id
        and not writes(step.tool)
        and not rest.graph.descendants[at] & again
        and (
            rest.graph.ancestors[at] & new
            or finished & done.graph.descendants[done.graph.position[step.id]]
        )
    }


def expanded(whole: Plan, subgoal: str, part: Plan) -> Plan:
    """Replace a subgoal with the steps of `part`. References to it now mean the last of them."""
    names: dict[str, str] = {}
    for number, step in enumerate(part.steps, 1):
        names.setdefault(step.id, fresh_id(f"{subgoal}_{number}", {*whole.by_id, *names.values()}))
    inner = [step.renamed(names) for step in part.steps]
    before = whole.by_id[subgoal].depends_on
    ends = [s.id for s, children in zip(inner, part.graph.children, strict=True) if not children]
    steps: list[Step] = []
    for step in whole.steps:
        if step.id == subgoal:
            steps += _after(inner, before)
        elif subgoal in step.depends_on:
            step = replace(
                step, after=(*(n for n in step.after if n != subgoal), *(ends or before))
            )
            steps.append(step.renamed({subgoal: inner[-1].id}) if inner else step)
        else:
            steps.append(step)
    return whole.with_steps(steps)


def _after(steps: list[Step], earlier: tuple[str, ...]) -> list[Step]:
    """Make each step that depends on no other in `steps` wait for the ids in `earlier`."""
    ids = {step.id for step in steps}
    return [
        replace(step, after=(*step.after, *earlier)) if ids.isdisjoint(step.depends_on) else step
        for step in steps
    ]

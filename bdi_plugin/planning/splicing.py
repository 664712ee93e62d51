"""Fits a revision or a subgoal's steps into the whole plan, so that the whole can be verified."""

from collections.abc import Collection
from dataclasses import replace

from bdi_plugin.plans.plan import Plan, Step, fresh_id


def revised(whole: Plan, finished: Collection[str], used: Collection[str], rest: Plan) -> Plan:
    """The finished steps, then the new ones. `used` holds every id that has ever been tried."""
    kept = [
        replace(step, after=tuple(name for name in step.after if name in finished))
        for step in whole.steps
        if step.id in finished
    ]
    old = {step.id: step for step in kept}
    ends = tuple(name for name in old if not any(name in step.depends_on for step in kept))
    taken = {*used, *old, *rest.by_id}
    names: dict[str, str] = {}
    new: list[Step] = []
    for step in rest.steps:
        # As in Python, a name means the old step until the line that gives it again has run.
        step = replace(step.renamed(names), id=step.id)
        if step.id in old and replace(step, after=()) == replace(old[step.id], after=()):
            continue
        if step.id in old or step.id in used:
            names[step.id] = fresh_id(step.id, taken)
            taken.add(names[step.id])
        new.append(replace(step, id=names.get(step.id, step.id)))
    later = {name: other for name, other in names.items() if name not in old}
    steps = [replace(step.renamed(later), id=step.id) for step in new]
    return replace(rest, steps=(*kept, *_after(steps, ends)))


def expanded(whole: Plan, subgoal: str, part: Plan) -> Plan:
    """The plan with a subgoal replaced by its steps. Its result is that of the last one written."""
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
    ids = {step.id for step in steps}
    return [
        replace(step, after=(*step.after, *earlier)) if ids.isdisjoint(step.depends_on) else step
        for step in steps
    ]

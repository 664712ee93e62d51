"""Corrects names that differ from real ones only in case or separators.

Any other misspelling is left for the planner to correct.
"""

from dataclasses import replace
from typing import Any

from bdi_plugin import Catalog, Plan, hookimpl
from bdi_plugin.extend import (
    CONTROL,
    Edit,
    Fix,
    Ref,
    Report,
    Results,
    Shape,
    Step,
    UnknownFieldError,
    respell,
    substitute,
)

_CODES = (
    *("unknown_tool", "unknown_argument", "missing_argument", "invalid_argument"),
    *("unknown_field", "dangling_reference", "dangling_edge"),
)


@hookimpl
def bdi_repair(plan: Plan, catalog: Catalog, report: Report) -> Fix | None:
    faulty = {problem.step for problem in report.problems if problem.code in _CODES}
    speller = _Speller(plan, catalog)
    steps = [speller.step(step) if step.id in faulty else step for step in plan.steps]
    return Fix(plan.with_steps(steps), list(speller.edits)) if speller.edits else None


class _Speller:
    def __init__(self, plan: Plan, catalog: Catalog) -> None:
        self.plan, self.catalog, self.results = plan, catalog, Results(plan, catalog)
        self.edits: dict[Edit, None] = {}

    def step(self, step: Step) -> Step:
        dangling = [name for name in step.depends_on if name not in self.plan.by_id]
        step = step.renamed({name: self._name(step, name, self.plan.by_id) for name in dangling})
        if self.catalog.get(step.tool) is None:
            step = replace(step, tool=self._name(step, step.tool, [*self.catalog.names, *CONTROL]))
        tool = self.catalog.get(step.tool)
        args = self._keys(step, step.args, tool.takes) if tool else step.args
        args, when, each = substitute(
            [args, step.when, step.each], lambda ref: self._path(step, ref)
        )
        return replace(step, args=args, when=when, each=each)

    def _name(self, step: Step, name: str, known: Any) -> str:
        if (meant := respell(name, known)) is None:
            return name
        self.edits[Edit("name", step.id, f"read `{name}` as `{meant}`")] = None
        return meant

    def _keys(self, step: Step, value: Any, shape: Shape | None) -> Any:
        if shape is not None and isinstance(value, list):
            return [self._keys(step, item, shape.at(index)) for index, item in enumerate(value)]
        if shape is None or not isinstance(value, dict):
            return value
        spelt: dict[str, Any] = {}
        for key, item in value.items():
            free = [name for name in shape.fields if name not in value and name not in spelt]
            name = key if shape.at(key) else self._name(step, key, free)
            spelt[name] = self._keys(step, item, shape.at(name))
        return spelt

    def _path(self, step: Step, ref: Ref) -> Ref:
        try:
            self.results.shape(ref, step)
        except UnknownFieldError as error:
            key, depth = error.key, len(error.holder.path)
            if isinstance(key, str) and (meant := self._name(step, key, error.shape.fields)) != key:
                path = (*ref.path[:depth], meant, *ref.path[depth + 1 :])
                return self._path(step, Ref(ref.step, path))
        return ref

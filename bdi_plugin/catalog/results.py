"""Works out the schema of the value that a reference points to, from tools' result schemas."""

from typing import Any

from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.catalog.operations import OperandError, ShapeInference
from bdi_plugin.catalog.shapes import Shape
from bdi_plugin.plans.plan import Plan
from bdi_plugin.plans.steps import LLM, Step
from bdi_plugin.plans.values import ITEM, SEEN, Operation, Ref, references

_ANY = Shape.of(None)
_TEXT = Shape.of({"type": "string"})


class UnknownFieldError(Exception):
    """The value at the reference `holder`, whose schema is `shape`, has no field `key`."""

    def __init__(self, holder: Ref, key: str | int, shape: Shape) -> None:
        self.holder, self.key, self.shape = holder, key, shape


class Results:
    """The declared shapes of the results of a plan's steps."""

    def __init__(self, plan: Plan, catalog: Catalog) -> None:
        self.plan = plan
        self.catalog = catalog

    def shape(self, ref: Ref, within: Step) -> Shape:
        """Return the shape of a reference in step `within`, or raise `UnknownFieldError`.

        A result with no declared schema can have any shape.
        """
        start = int(ref.step == SEEN)
        if start:
            tool = self.catalog.get(str(ref.path[0])) if ref.path else None
            shape = tool.gives if tool else _ANY
        else:
            shape = self._item(within) if ref.step == ITEM else self._step_result(ref.step)
        for depth, key in enumerate(ref.path[start:], start):
            if (inner := shape.at(key)) is None:
                raise UnknownFieldError(Ref(ref.step, ref.path[:depth]), key, shape)
            shape = inner
        return shape

    def computed(self, value: Any, within: Step) -> Shape:
        """Return the shape of any value in step `within`, or raise `OperandError`."""

        def referred(ref: Ref) -> Shape:
            try:
                return self.shape(ref, within)
            except UnknownFieldError:
                return _ANY

        return ShapeInference(referred).shape(value)

    def _item(self, step: Step) -> Shape:
        each = step.each
        if not isinstance(each, Ref | Operation) or any(r.step == ITEM for r in references(each)):
            return _ANY
        try:
            over = self.shape(each, step) if isinstance(each, Ref) else self.computed(each, step)
        except (UnknownFieldError, OperandError):
            return _ANY
        return over.at(-1) or _ANY

    def _step_result(self, name: str) -> Shape:
        step = self.plan.by_id.get(name)
        if step is None or (tool := self.catalog.get(step.tool)) is None:
            return _ANY
        shape = tool.gives
        if step.tool == LLM:
            fields = step.args.get("fields")
            named = isinstance(fields, list) and all(isinstance(field, str) for field in fields)
            shape = _TEXT if not fields else _ANY
            if fields and named:
                shape = Shape.of({"type": "object", "properties": dict.fromkeys(fields, True)})
        if step.each is None:
            return shape
        return Shape(shape.root, ({"type": "array", "items": {"anyOf": list(shape.nodes)}},))

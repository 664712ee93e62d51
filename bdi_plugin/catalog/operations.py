"""Works out the shapes of computed values, and finds the operations that can never succeed."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

from bdi_plugin.catalog.catalog import suggest
from bdi_plugin.catalog.shapes import Shape, kind_of
from bdi_plugin.limits import DEFAULT_LIMITS
from bdi_plugin.plans.budget import Budget
from bdi_plugin.plans.functions import apply
from bdi_plugin.plans.operators import ARITHMETIC, COMPARISONS, COMPREHENSIONS, KEYED, SIGNS
from bdi_plugin.plans.values import Operation, Path, Ref, Text, Variable

_ANY = Shape.of(None)
# An operation is tried on a sample of each type, so that its rules are written only once.
_SAMPLES: dict[str, list[Any]] = {
    **{"integer": [2], "number": [2, 1.5], "boolean": [True], "null": [None]},
    **{"string": ["a"], "array": [[]], "object": [{}]},
}


class OperandError(Exception):
    """The schemas show that an operation cannot succeed. `code` is that of the problem."""

    def __init__(self, message: str, code: str = "type_mismatch") -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True, eq=False)
class _Built(Shape):
    """The shape of a list or a dict that a plan builds, whose parts come from several schemas."""

    parts: Mapping[str | int, Shape]
    others: Shape = _ANY

    def at(self, key: str | int) -> Shape | None:
        if isinstance(key, str) and not self.allows("object"):
            return None
        return self.parts.get(key, self.others)


def _of(*kinds: str) -> Shape:
    return Shape.of({"type": list(kinds)})


def _is(shape: Shape, kind: str) -> bool:
    return shape.kinds == frozenset({kind})


def _list_of(item: Shape) -> Shape:
    return _Built(item.root, ({"type": "array", "items": {"anyOf": list(item.nodes)}},), {}, item)


def _row(*items: Shape) -> Shape:
    return _Built({}, ({"type": "array"},), dict(enumerate(items)))


class ShapeInference:
    """Infers shapes, given those of references. Where a schema says nothing, anything passes."""

    def __init__(self, referred: Callable[[Ref], Shape]) -> None:
        self._referred = referred
        self._variables: list[Shape] = []

    def shape(self, value: Any) -> Shape:
        """Return the shape of a value, or raise `OperandError`."""
        if isinstance(value, Ref):
            return self._referred(value)
        if isinstance(value, Variable):
            return _follow(self._variables[-1 - value.index], value.path, "an item")
        if isinstance(value, Operation):
            made = self._operation(value.op, value.operands)
            return _follow(made, value.path, f"the result of `{value.op}`")
        if isinstance(value, list):
            return _row(*map(self.shape, value))
        if isinstance(value, dict):
            return _Built({}, ({"type": "object"},), {k: self.shape(v) for k, v in value.items()})
        for part in value.parts if isinstance(value, Text) else ():
            self.shape(part)
        return _of(kind_of(value))

    def _operation(self, op: str, operands: tuple[Any, ...]) -> Shape:
        if op in COMPREHENSIONS:
            item = _item("for", self.shape(operands[0]))
            element, *_ = [self._call(function, item) for function in operands[1:]]
            return _list_of(element) if op == "for" else element
        if op in KEYED:
            item = _item(op, self.shape(operands[0]))
            key = self._call(operands[1], item) if operands[1] else item
            if _is(key, "object"):
                raise OperandError(f"`{op}` cannot order dicts; add `key=lambda r: r.field`")
            option = [self.shape(one) for one in operands[2:]]
            return _list_of(item) if op == "sorted" else _either(item, *option)
        return _applied(op, [self.shape(operand) for operand in operands])

    def _call(self, function: Operation, item: Shape) -> Shape:
        bound = [item]
        if function.binds > 1:
            _item("for", item)
            bound = [item.at(at) or _ANY for at in range(function.binds)]
        self._variables += bound
        shape = self.shape(function.operands[0])
        del self._variables[-function.binds :]
        return shape


def _applied(op: str, given: list[Shape]) -> Shape:
    first = given[0]
    if op in ARITHMETIC or op in COMPARISONS or op in ("len", "not"):
        return _tried(op, given)
    match op:
        case "and" | "or" | "if":
            return _either(*(given[::2] if op == "if" else given))
        case "any" | "all":
            _item(op, first)
            return _of("boolean")
        case "sum":
            _expect(op, _item(op, first), "numbers", "number", "integer", "boolean")
            return _of("integer", "number")
        case "list":
            return _list_of(_item(op, first))
        case "format":
            return _of("string")
        case "[:]":
            _expect(op, first, "a list or text", "array", "string")
            return _list_of(_item(op, first)) if _is(first, "array") else _ANY
        case "[]":
            _expect(op, first, "a list or a dict", "array", "object")
            return _item(op, first) if _is(first, "array") else _values(first)
    _expect(op, first, "a dict", "object")
    if op == "get":
        return _ANY
    key, value = _of("string"), _values(first)
    return _list_of({"keys": key, "values": value, "items": _row(key, value)}[op])


def _tried(op: str, given: list[Shape]) -> Shape:
    samples = [[x for k in shape.kinds or _SAMPLES for x in _SAMPLES.get(k, ())] for shape in given]
    kinds, budget = set(), Budget(DEFAULT_LIMITS)
    for operands in product(*samples):
        with suppress(TypeError):
            kinds.add(kind_of(apply(op, list(operands), budget)))
    if not kinds:
        described = " and ".join(shape.describe(1) for shape in given)
        raise OperandError(f"`{SIGNS.get(op, op)}` cannot be applied to {described}")
    # A quotient may be whole, and a whole number to a negative power is not.
    return _of(*sorted(kinds | {"integer", "number"} if op in ("/", "**") else kinds))


def _expect(op: str, shape: Shape, wanted: str, *kinds: str) -> None:
    if not any(map(shape.allows, kinds)):
        raise OperandError(f"`{op}` takes {wanted}, not {shape.describe(1)}")


def _item(op: str, shape: Shape) -> Shape:
    """Return the shape of what a loop over a value gives: a list's items, or a dict's keys."""
    _expect(op, shape, "a list", "array", "object")
    if not shape.allows("array"):
        return _of("string")
    return _ANY if shape.allows("object") else shape.at(-1) or _ANY


def _values(shape: Shape) -> Shape:
    """Return the shape of any value in a dict."""
    if shape.allows("array") or isinstance(shape, _Built):
        return _ANY
    known = [inner for name in (*shape.fields, "\0") if (inner := shape.at(name))]
    return Shape(shape.root, tuple(node for one in known for node in one.nodes)) if known else _ANY


def _either(*shapes: Shape) -> Shape:
    """Return a shape that allows whatever any of several shapes does."""
    known = [shape for shape in shapes if not _is(shape, "null")]
    if len(known) == 1 and (_is(known[0], "object") or len(shapes) == 1):
        return known[0]
    if any(shape.kinds is None for shape in shapes):
        return _ANY
    return _of(*sorted({kind for shape in shapes for kind in shape.kinds or ()}))


def _follow(shape: Shape, path: Path, name: str) -> Shape:
    for key in path:
        if (inner := shape.at(key)) is None:
            hint = (
                suggest(str(key), shape.fields) if shape.fields else f": it is {shape.describe()}"
            )
            raise OperandError(f"{name} has no field `{key}`{hint}", "unknown_field")
        shape = inner
    return shape

"""Reads and writes the values in a plan's JSON form."""

import math
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from bdi_plugin.errors import PlanSyntaxError
from bdi_plugin.plans.binding import LITERAL_BITS, Expansion
from bdi_plugin.plans.operators import COMPREHENSIONS, KEYED, OPERANDS
from bdi_plugin.plans.options import ParseOptions
from bdi_plugin.plans.steps import STEP_ID
from bdi_plugin.plans.values import (
    ITEM,
    SEEN,
    SEEN_NAME,
    Operation,
    Ref,
    Text,
    Variable,
    indexed,
    interpolate,
    substitute,
)

_MARKERS = frozenset({"$ref", "$text", "$object", "$op"})
_SURROGATE = re.compile("[\ud800-\udfff]")


def encode(value: Any) -> Any:
    if isinstance(value, Ref | Variable | Operation):
        if len(value.path) == 1 and isinstance(value.path[0], str):
            return {"$ref": _target(value), "field": value.path[0]}
        return {"$ref": _target(value)} | ({"path": list(value.path)} if value.path else {})
    if isinstance(value, Text):
        return {"$text": [encode(part) for part in value.parts]}
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, dict):
        encoded = {key: encode(item) for key, item in value.items()}
        return encoded if _MARKERS.isdisjoint(value) else {"$object": encoded}
    return value


def encode_operand(value: Any) -> Any:
    """Encode a condition or an operand. Only there does a bare `$op` mean an operation."""
    return _target(value) if isinstance(value, Operation) and not value.path else encode(value)


def _target(value: Ref | Variable | Operation) -> Any:
    if isinstance(value, Ref):
        return SEEN_NAME if value.step == SEEN else value.step
    if isinstance(value, Variable):
        return {"$var": value.index}
    binds = [value.binds] if value.op == "lambda" else []
    return {"$op": [value.op, *binds, *map(encode_operand, value.operands)]}


class ValueDecoder:
    """Validates and decodes values. Without `markers`, keys such as `$ref` mean nothing."""

    def __init__(self, parsing: ParseOptions, *, markers: bool = True) -> None:
        self.parsing = parsing
        self.markers = markers
        self.size = 0
        self.variables = 0
        self.computed = False

    @cached_property
    def expansion(self) -> Expansion:
        return Expansion(self.parsing.limits)

    def operand(self, value: object, depth: int) -> Any:
        if not isinstance(value, Mapping) or set(value) != {"$op"}:
            return self.value(value, depth)
        self._descend(depth)
        op, *operands = as_list(value["$op"], '"$op"') or [None]
        if not isinstance(op, str) or op not in OPERANDS:
            raise PlanSyntaxError(f'"$op" must start with one of: {", ".join(OPERANDS)}')
        fewest, most = OPERANDS[op]
        if not fewest <= len(operands) <= most:
            wanted = fewest if len(operands) < fewest else most
            raise PlanSyntaxError(f"`{op}` takes {wanted} operands, not {len(operands)}")
        decoded = [
            self._lambda(item, depth + 1)
            if (op in COMPREHENSIONS and at) or (op in KEYED and at == 1 and item is not None)
            else self.operand(item, depth + 1)
            for at, item in enumerate(operands)
        ]
        _check_lambdas(op, decoded)
        return indexed(*decoded) if op == "[]" else Operation(op, tuple(decoded))

    def _lambda(self, value: object, depth: int) -> Operation:
        self._descend(depth)
        match value:
            case {"$op": ["lambda", int(binds), body], **others} if not others and (
                type(binds) is int and 0 < binds <= self.parsing.limits.nesting
            ):
                self.variables += binds
                function = Operation("lambda", (self.operand(body, depth + 1),), binds=binds)
                self.variables -= binds
                return function
        raise PlanSyntaxError('expected {"$op": ["lambda", number of variables, value]}')

    def _descend(self, depth: int) -> None:
        if depth >= (limit := self.parsing.limits.nesting):
            raise PlanSyntaxError(f"a value is nested past the limit of {limit} levels")

    def value(self, value: object, depth: int) -> Any:
        self.size += len(value) if isinstance(value, str) else 1
        if self.size > (limit := self.parsing.limits.plan_bytes):
            raise PlanSyntaxError(f"the plan is past the limit of {limit:,} bytes")
        if isinstance(value, str):
            if not value.isascii() and _SURROGATE.search(value):
                raise PlanSyntaxError("a string holds half of a surrogate pair")
            return value
        if value is None or (isinstance(value, int) and value.bit_length() < LITERAL_BITS):
            return value
        if isinstance(value, float) and math.isfinite(value):
            return value
        if isinstance(value, Ref | Text):
            self.parsing.forgive(
                "reference", 'write a reference as {"$ref": "s1"}', "rewrote bare references"
            )
            return substitute(value, lambda ref: Ref(ref.step.replace("$", "s"), ref.path))
        if isinstance(value, list | tuple):
            self._descend(depth)
            return [self.value(item, depth + 1) for item in value]
        if not isinstance(value, Mapping):
            raise PlanSyntaxError(f"{kind_name(value)} here is not a JSON value")
        if self.markers:
            if "$ref" in value:
                return self._ref(value, depth)
            if set(value) == {"$text"}:
                parts = as_list(value["$text"], '"$text"')
                return interpolate(self._part(part, depth) for part in parts)
            if set(value) == {"$object"} and isinstance(value["$object"], Mapping):
                value = value["$object"]
        self._descend(depth)
        return self.entries(value, depth + 1)

    def entries(self, value: Mapping[Any, Any], depth: int) -> dict[str, Any]:
        if not all(isinstance(key, str) for key in value):
            raise PlanSyntaxError("an object's keys must be strings")
        return {self.value(key, depth): self.value(item, depth) for key, item in value.items()}

    def _part(self, part: object, depth: int) -> Any:
        if isinstance(part, str) or (isinstance(part, Mapping) and "$ref" in part):
            return self.value(part, depth)
        raise PlanSyntaxError('"$text" holds only strings and references')

    def _ref(self, value: Mapping[str, Any], depth: int) -> Any:
        if set(value) not in ({"$ref"}, {"$ref", "field"}, {"$ref", "path"}):
            raise PlanSyntaxError(
                'a reference has "$ref" and at most one of "field" and "path"; '
                'wrap a literal that only looks like one in {"$object": ...}'
            )
        path = [value["field"]] if "field" in value else as_list(value.get("path", []), '"path"')
        if not all(isinstance(key, str | int) and not isinstance(key, bool) for key in path):
            raise PlanSyntaxError("a path holds only strings and whole numbers")
        self._descend(len(path) - 1)
        target, keys = value["$ref"], tuple(self.value(key, 0) for key in path)
        if not isinstance(target, Mapping) or set(target) not in ({"$op"}, {"$var"}):
            return Ref(ITEM if target == ITEM else as_id(target), keys)
        self.computed = True
        if "$op" in target:
            return indexed(self.operand(target, depth), *keys)
        if type(index := target["$var"]) is not int or not 0 <= index < self.variables:
            raise PlanSyntaxError('"$var" must be the index of a variable of a lambda around it')
        return Variable(index, keys)


def _check_lambdas(op: str, operands: list[Any]) -> None:
    """Refuse the lambdas that the text form has no way to write."""
    if op in KEYED and operands[1] and operands[1].binds > 1:
        raise PlanSyntaxError(f"the key of `{op}` takes one variable")
    if op in COMPREHENSIONS and operands[1].binds != operands[-1].binds:
        raise PlanSyntaxError(f"the lambdas of `{op}` must take the same number of variables")
    if op == "for*":
        body = operands[1].operands[0]
        if not isinstance(body, Operation) or body.op not in COMPREHENSIONS or body.path:
            raise PlanSyntaxError("the first lambda of `for*` must hold a `for`")


def as_id(value: object) -> str:
    name = str(value) if type(value) is int and 0 <= value < 10**18 else value
    if not isinstance(name, str) or not STEP_ID.fullmatch(name):
        shown = repr(name[:40]) if isinstance(name, str) else kind_name(name)
        raise PlanSyntaxError(f"{shown} is not a step id; use letters, digits, `_` and `-`")
    return name


def as_list(value: object, what: str) -> list[Any]:
    if not isinstance(value, list | tuple):
        raise PlanSyntaxError(f"{what} must be a list, not {kind_name(value)}")
    return list(value)


def kind_name(value: object) -> str:
    return "nothing" if value is None else f"a value of type {type(value).__name__}"

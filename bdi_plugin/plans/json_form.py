"""Reads and writes a plan's JSON form."""

import math
import re
from collections.abc import Mapping
from typing import Any

from bdi_plugin.errors import PlanSyntaxError
from bdi_plugin.plans.options import ParseOptions
from bdi_plugin.plans.steps import STEP_ID, BasePlan, Step, fresh_id
from bdi_plugin.plans.text_reader import read_data
from bdi_plugin.plans.values import (
    COMPARISONS,
    ITEM,
    NOT_A_CONDITION,
    OPERATORS,
    SEEN,
    SEEN_NAME,
    UNARY,
    Condition,
    Ref,
    Text,
    interpolate,
    references,
    substitute,
)

_MARKERS = frozenset({"$ref", "$text", "$object", "$op"})
_KEYS = frozenset({"id", "tool", "args", "depends_on", "when", "for_each"})
_ALIASES = {
    **dict.fromkeys(("name", "tool_name", "function", "action"), "tool"),
    **dict.fromkeys(("arguments", "parameters", "params", "input"), "args"),
    **dict.fromkeys(("dependencies", "after", "_after"), "depends_on"),
}
# Any other key is refused: dropping an unknown "condition" would change what the plan does.
_COMMENTARY = frozenset({"description", "reason", "reasoning", "thought", "comment", "label"})
_PLAN_KEYS = _COMMENTARY | {"steps", "nodes", "edges", "metadata", "notes", "graph", "goal"}
_EDGE_KEYS = _COMMENTARY | {"source", "target", "from", "to", "id", "key", "type"}
_CALL_TYPES = ("function", "tool_call", "tool_use", "tool")
_SURROGATE = re.compile("[\ud800-\udfff]")


def encode_plan(plan: BasePlan) -> dict[str, Any]:
    data: dict[str, Any] = {"steps": [encode_step(step) for step in plan.steps]}
    return data | {"fork_join": True} if plan.fork_join else data


def encode_step(step: Step) -> dict[str, Any]:
    data = {
        "id": step.id,
        "tool": step.tool,
        "args": {key: encode(value) for key, value in step.args.items()},
        "depends_on": list(step.depends_on),
    }
    if step.each is not None:
        data["for_each"] = encode(step.each)
    if step.when is not None:
        data["when"] = encode(step.when)
    return data


def encode(value: Any) -> Any:
    if isinstance(value, Ref):
        step = SEEN_NAME if value.step == SEEN else value.step
        if len(value.path) == 1 and isinstance(value.path[0], str):
            return {"$ref": step, "field": value.path[0]}
        return {"$ref": step} | ({"path": list(value.path)} if value.path else {})
    if isinstance(value, Text):
        return {"$text": [encode(part) for part in value.parts]}
    if isinstance(value, Condition):
        return {"$op": [value.op, *map(encode, value.operands)]}
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, dict):
        encoded = {key: encode(item) for key, item in value.items()}
        return encoded if _MARKERS.isdisjoint(value) else {"$object": encoded}
    return value


def decode_plan(data: object, parsing: ParseOptions) -> BasePlan:
    return _Decoder(parsing).plan(data)


def decode_literal(value: object, parsing: ParseOptions) -> Any:
    """Validate and copy plain data, such as a native tool call's arguments, ignoring `$ref`.

    The other markers of the JSON form (`$text`, `$object`) are left as ordinary keys too.
    """
    return _Decoder(parsing, markers=False).value(value, 0)


class _Decoder:
    def __init__(self, parsing: ParseOptions, *, markers: bool = True) -> None:
        self.parsing = parsing
        self.markers = markers
        self.size = 0

    def plan(self, data: object) -> BasePlan:
        if isinstance(data, Mapping) and "steps" not in data and "nodes" not in data:
            self.parsing.forgive("layout", 'a JSON plan needs "steps"', 'added the "steps" key')
            data = data.get("plan", [data])
        whole: Mapping[str, Any] = data if isinstance(data, Mapping) else {"steps": data}
        for key, value in whole.items():
            if key not in _PLAN_KEYS and isinstance(value, Mapping | list) and value:
                raise PlanSyntaxError(f"a plan cannot have the key {str(key)[:40]!r}")
        rows = _list(whole.get("steps", whole.get("nodes")), '"steps"')
        self.parsing.count(len(rows))
        virtual = {row["id"] for row in rows if _is_virtual(row)}
        rows = [self._row(row) for row in rows if not _is_virtual(row)]
        ids = self._ids(rows)
        virtual |= {"START", "END"}.difference(ids) if "nodes" in whole else set()
        edges: dict[str, list[str]] = {}
        for edge in _list(whole.get("edges", []), '"edges"'):
            source, target = self._edge(edge)
            edges.setdefault(target, []).append(source)
        steps = [
            self._step(name, row, edges.get(name, []), virtual)
            for name, row in zip(ids, rows, strict=True)
        ]
        known = {*ids, *virtual}
        stray = [(s, target) for target in edges if target not in known for s in edges[target]]
        joined = whole.get("fork_join") is True or not virtual.isdisjoint(edges)
        return BasePlan(tuple(steps), joined, tuple(stray))

    def _row(self, row: object) -> dict[str, Any]:
        if isinstance(row, Step):
            return encode_step(row)
        if not isinstance(row, Mapping):
            raise PlanSyntaxError(f'a step must be an object with a "tool", not {_kind(row)}')
        if isinstance(row.get("function"), Mapping) and "function" not in row["function"]:
            self.parsing.forgive("layout", 'a step needs "tool"', "unwrapped function calls")
            row = {**row["function"], **{k: v for k, v in row.items() if k != "function"}}
        fields: dict[str, Any] = {}
        for key, value in row.items():
            meant = key
            if key in _ALIASES and _ALIASES[key] not in {*row, *fields}:
                meant = _ALIASES[key]
                self.parsing.forgive(
                    "layout", f'write "{meant}" for "{key}"', f'read "{key}" as "{meant}"'
                )
            if meant in _KEYS:
                fields[meant] = value
            elif key not in _COMMENTARY and not (key == "type" and value in _CALL_TYPES):
                raise PlanSyntaxError(f"a step cannot have the key {str(key)[:40]!r}")
        return fields

    def _ids(self, rows: list[dict[str, Any]]) -> list[str]:
        given = [None if row.get("id") is None else _id(row["id"]) for row in rows]
        taken = set(given)
        if None in taken:
            self.parsing.forgive("id", 'each step needs an "id"', "gave ids to steps that had none")
        return [name or fresh_id(f"s{number}", taken) for number, name in enumerate(given, 1)]

    def _edge(self, edge: object) -> tuple[str, str]:
        for key in edge.keys() - _EDGE_KEYS if isinstance(edge, Mapping) else ():
            raise PlanSyntaxError(f"an edge cannot have the key {str(key)[:40]!r}")
        if isinstance(edge, Mapping) and "source" in edge and "target" in edge:
            return _id(edge["source"]), _id(edge["target"])
        pair = [edge.get("from"), edge.get("to")] if isinstance(edge, Mapping) else edge
        fault = 'an edge needs "source" and "target"'
        if not isinstance(pair, list | tuple) or len(pair) != 2 or None in pair:
            raise PlanSyntaxError(fault)
        self.parsing.forgive("layout", fault, "read edges as source and target")
        return _id(pair[0]), _id(pair[1])

    def _step(self, name: str, row: dict[str, Any], edges: list[str], virtual: set[str]) -> Step:
        tool, args = row.get("tool"), row.get("args")
        if not isinstance(tool, str) or not tool:
            raise PlanSyntaxError(f'step {name} needs a "tool"')
        if isinstance(args, str):
            self.parsing.forgive("layout", '"args" must be an object', "decoded arguments")
            args = read_data(args or "{}", self.parsing)
        if args is not None and not isinstance(args, Mapping):
            raise PlanSyntaxError(f'"args" of step {name} must be an object, not {_kind(args)}')
        after = [*map(_id, _list(row.get("depends_on") or [], '"depends_on"')), *edges]
        step = Step(
            name,
            self.value(tool, 0),
            self._entries(args or {}, 0),
            tuple(other for other in after if other not in virtual),
            self._condition(row.get("when"), 0),
            self.value(row.get("for_each"), 0),
        )
        if step.each is not None and not isinstance(step.each, Ref | list):
            raise PlanSyntaxError(f'"for_each" of step {name} must be a list or a reference')
        if isinstance(step.when, NOT_A_CONDITION):
            raise PlanSyntaxError(f'"when" of step {name} must be a reference or an "$op"')
        if ITEM in step.inputs or any(ref.step == ITEM for ref in references(step.each)):
            raise PlanSyntaxError(f'step {name} uses "{ITEM}" outside its "for_each"')
        return step

    def _condition(self, value: object, depth: int) -> Any:
        if not isinstance(value, Mapping) or set(value) != {"$op"}:
            return self.value(value, depth)
        self._descend(depth)
        op, *operands = _list(value["$op"], '"$op"') or [None]
        if op not in OPERATORS:
            raise PlanSyntaxError(f'"$op" must start with one of: {", ".join(OPERATORS)}')
        wanted = 1 if op in UNARY else 2 if op in COMPARISONS else max(len(operands), 2)
        if len(operands) != wanted:
            raise PlanSyntaxError(f"`{op}` takes {wanted} operands, not {len(operands)}")
        return Condition(op, tuple(self._condition(item, depth + 1) for item in operands))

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
        if value is None or (isinstance(value, int) and value.bit_length() < 1300):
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
            raise PlanSyntaxError(f"{_kind(value)} here is not a JSON value")
        if self.markers:
            if "$ref" in value:
                return self._ref(value)
            if set(value) == {"$text"}:
                return interpolate(self._part(part) for part in _list(value["$text"], '"$text"'))
            if set(value) == {"$object"} and isinstance(value["$object"], Mapping):
                value = value["$object"]
        self._descend(depth)
        return self._entries(value, depth + 1)

    def _entries(self, value: Mapping[Any, Any], depth: int) -> dict[str, Any]:
        if not all(isinstance(key, str) for key in value):
            raise PlanSyntaxError("an object's keys must be strings")
        return {self.value(key, depth): self.value(item, depth) for key, item in value.items()}

    def _part(self, part: object) -> Any:
        if isinstance(part, str) or (isinstance(part, Mapping) and "$ref" in part):
            return self.value(part, 0)
        raise PlanSyntaxError('"$text" holds only strings and references')

    def _ref(self, value: Mapping[str, Any]) -> Ref:
        if set(value) not in ({"$ref"}, {"$ref", "field"}, {"$ref", "path"}):
            raise PlanSyntaxError(
                'a reference has "$ref" and at most one of "field" and "path"; '
                'wrap a literal that only looks like one in {"$object": ...}'
            )
        path = [value["field"]] if "field" in value else _list(value.get("path", []), '"path"')
        if not all(isinstance(key, str | int) and not isinstance(key, bool) for key in path):
            raise PlanSyntaxError("a path holds only strings and whole numbers")
        self._descend(len(path) - 1)
        step = ITEM if value["$ref"] == ITEM else _id(value["$ref"])
        return Ref(step, tuple(self.value(key, 0) for key in path))


def _is_virtual(row: Any) -> bool:
    """Return whether a row is a START or END node, which a model may add but calls no tool."""
    return (
        isinstance(row, Mapping)
        and isinstance(row.get("id"), str)
        and row["id"].strip("_").upper() in ("START", "END")
        and not row.get("tool")
        and _ALIASES.keys().isdisjoint(row)
    )


def _id(value: object) -> str:
    name = str(value) if type(value) is int and 0 <= value < 10**18 else value
    if not isinstance(name, str) or not STEP_ID.fullmatch(name):
        shown = repr(name[:40]) if isinstance(name, str) else _kind(name)
        raise PlanSyntaxError(f"{shown} is not a step id; use letters, digits, `_` and `-`")
    return name


def _list(value: object, what: str) -> list[Any]:
    if not isinstance(value, list | tuple):
        raise PlanSyntaxError(f"{what} must be a list, not {_kind(value)}")
    return list(value)


def _kind(value: object) -> str:
    return "nothing" if value is None else f"a value of type {type(value).__name__}"

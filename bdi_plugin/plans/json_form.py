"""Reads and writes a plan's JSON form."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bdi_plugin.errors import PlanSyntaxError
from bdi_plugin.plans.json_values import (
    ValueDecoder,
    as_id,
    as_list,
    encode,
    encode_operand,
    kind_name,
)
from bdi_plugin.plans.options import ParseOptions
from bdi_plugin.plans.steps import BasePlan, Step, fresh_id
from bdi_plugin.plans.text_reader import read_data
from bdi_plugin.plans.values import (
    ITEM,
    NOT_A_CONDITION,
    Operation,
    Ref,
    references,
)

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
        data["when"] = encode_operand(step.when)
    return data


def decode_plan(data: object, parsing: ParseOptions) -> BasePlan:
    return _Decoder(parsing).plan(data)


def decode_literal(value: object, parsing: ParseOptions) -> Any:
    """Validate and copy plain data, such as a native tool call's arguments, ignoring `$ref`.

    The other markers of the JSON form (`$text`, `$object`) are left as ordinary keys too.
    """
    return ValueDecoder(parsing, markers=False).value(value, 0)


class _Decoder(ValueDecoder):
    def plan(self, data: object) -> BasePlan:
        if isinstance(data, Mapping) and "steps" not in data and "nodes" not in data:
            self.parsing.forgive("layout", 'a JSON plan needs "steps"', 'added the "steps" key')
            data = data.get("plan", [data])
        whole: Mapping[str, Any] = data if isinstance(data, Mapping) else {"steps": data}
        for key, value in whole.items():
            if key not in _PLAN_KEYS and isinstance(value, Mapping | list) and value:
                raise PlanSyntaxError(f"a plan cannot have the key {str(key)[:40]!r}")
        rows = as_list(whole.get("steps", whole.get("nodes")), '"steps"')
        self.parsing.count(len(rows))
        virtual = {row["id"] for row in rows if _is_virtual(row)}
        rows = [self._row(row) for row in rows if not _is_virtual(row)]
        ids = self._ids(rows)
        virtual |= {"START", "END"}.difference(ids) if "nodes" in whole else set()
        edges: dict[str, list[str]] = {}
        for edge in as_list(whole.get("edges", []), '"edges"'):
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
            raise PlanSyntaxError(f'a step must be an object with a "tool", not {kind_name(row)}')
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
        given = [None if row.get("id") is None else as_id(row["id"]) for row in rows]
        taken = set(given)
        if None in taken:
            self.parsing.forgive("id", 'each step needs an "id"', "gave ids to steps that had none")
        return [name or fresh_id(f"s{number}", taken) for number, name in enumerate(given, 1)]

    def _edge(self, edge: object) -> tuple[str, str]:
        for key in edge.keys() - _EDGE_KEYS if isinstance(edge, Mapping) else ():
            raise PlanSyntaxError(f"an edge cannot have the key {str(key)[:40]!r}")
        if isinstance(edge, Mapping) and "source" in edge and "target" in edge:
            return as_id(edge["source"]), as_id(edge["target"])
        pair = [edge.get("from"), edge.get("to")] if isinstance(edge, Mapping) else edge
        fault = 'an edge needs "source" and "target"'
        if not isinstance(pair, list | tuple) or len(pair) != 2 or None in pair:
            raise PlanSyntaxError(fault)
        self.parsing.forgive("layout", fault, "read edges as source and target")
        return as_id(pair[0]), as_id(pair[1])

    def _step(self, name: str, row: dict[str, Any], edges: list[str], virtual: set[str]) -> Step:
        tool, args = row.get("tool"), row.get("args")
        if not isinstance(tool, str) or not tool:
            raise PlanSyntaxError(f'step {name} needs a "tool"')
        if isinstance(args, str):
            self.parsing.forgive("layout", '"args" must be an object', "decoded arguments")
            args = read_data(args or "{}", self.parsing)
        if args is not None and not isinstance(args, Mapping):
            raise PlanSyntaxError(f'"args" of step {name} must be an object, not {kind_name(args)}')
        after = [*map(as_id, as_list(row.get("depends_on") or [], '"depends_on"')), *edges]
        step = Step(
            name,
            self.value(tool, 0),
            self.entries(args or {}, 0),
            tuple(other for other in after if other not in virtual),
            self.operand(row.get("when"), 0),
            self.value(row.get("for_each"), 0),
        )
        if self.computed:
            args, each = self.expansion.folded([step.args, step.each])
            step = replace(step, args=args, each=each)
        if step.each is not None and not isinstance(step.each, Ref | Operation | list):
            raise PlanSyntaxError(f'"for_each" of step {name} must be a list or a reference')
        if isinstance(step.when, NOT_A_CONDITION):
            raise PlanSyntaxError(f'"when" of step {name} must be a reference or an "$op"')
        if ITEM in step.inputs or any(ref.step == ITEM for ref in references(step.each)):
            raise PlanSyntaxError(f'step {name} uses "{ITEM}" outside its "for_each"')
        return step


def _is_virtual(row: Any) -> bool:
    """Return whether a row is a START or END node, which a model may add but calls no tool."""
    return (
        isinstance(row, Mapping)
        and isinstance(row.get("id"), str)
        and row["id"].strip("_").upper() in ("START", "END")
        and not row.get("tool")
        and _ALIASES.keys().isdisjoint(row)
    )

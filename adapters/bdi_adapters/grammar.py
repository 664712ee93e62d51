"""The grammar of a plan's next line, in llguidance's Lark dialect.

The valid references depend on the earlier lines, so each line has its own grammar. A line is one
terminal, so that the greedy lexer cannot split it wrongly. Terminals cannot recurse, so nesting is
bounded.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from bdi_adapters.computation_grammar import computation_terminals
from bdi_plugin import Catalog, Plan, PlanSyntaxError
from bdi_plugin.extend import (
    ASK,
    CONTROL,
    ITEM,
    LLM,
    PARAMETER,
    REPLAN,
    Ref,
    Results,
    Shape,
    Step,
    Tool,
    write_tool,
    write_value,
)

REASON_CHARACTERS = 120
_NESTING, _PATH_DEPTH, _MOST_PATHS = 8, 5, 300
_ANY = Shape.of(None)
_COMMON = r"""
ESCAPE: /\\(["\\nrtbf]|u00[0-9a-f]{2})/
STRING: "\"" (/[^"\\\x00-\x1f]/ | ESCAPE)* "\""
PLAIN: /[^"\\\x00-\x1f{}]/ | ESCAPE | "{{" | "}}"
WHOLE: /-?(0|[1-9][0-9]{0,30})/
NUMBER: WHOLE /\.[0-9]{1,20}/? /e[-+][0-9]{1,2}/?
INDEX: "[" /-?(0|[1-9][0-9]{0,3})/ "]"
NAME: /[A-Za-z_][A-Za-z0-9_]{0,60}/
PATH: ("." NAME | INDEX | "[" STRING "]"){0,8}
OPERATOR: " == " | " != " | " < " | " <= " | " > " | " >= " | " in " | " not in "
"""
_SCALARS = {
    "string": "STRING",
    "integer": 'WHOLE ".0"?',
    "number": "NUMBER",
    "boolean": '"True" | "False"',
    "null": '"None"',
}


class GrammarState(NamedTuple):
    """The tools and earlier steps that determine the grammar. Equal states share one grammar."""

    catalog: Catalog
    earlier: str = "pass"
    """The earlier steps as plan text, reduced to what determines the shape of their results."""
    opening: bool = True
    """Whether this is the plan's first line, which may be `pass`."""
    stepwise: bool = False
    reasoning: bool = False
    """Whether a comment comes before each step."""
    computes: bool = False
    """Whether values may be computed, as in `min(s1.prices) * 2`."""

    def knowing(self, steps: Iterable[Step]) -> "GrammarState":
        """Return a state in which `steps` can be referred to as well."""
        bare = (Step(s.id, s.tool, _fields(s), each=None if s.each is None else []) for s in steps)
        return self._replace(earlier=Plan((*Plan.parse(self.earlier).steps, *bare)).to_text())

    def after(self, line: str) -> "GrammarState":
        """Return the state for the line that follows `line`."""
        try:
            steps = Plan.parse(line).steps
        except PlanSyntaxError:  # A free-form object repeats a key, which the verifier reports.
            steps = (Step(line.partition(" ")[0], "unknown"),)
        return self.knowing(steps)._replace(opening=False)

    def lark(self) -> str:
        return _Writer(self).grammar()


def _fields(step: Step) -> dict[str, Any]:
    return {"fields": step.args["fields"]} if step.tool == LLM and "fields" in step.args else {}


def in_schema_order(plan: Plan, catalog: Catalog) -> Plan:
    """Sort a plan's arguments into schema order, which the grammar requires to prevent repeats."""

    def ordered(value: Any, shape: Shape | None) -> Any:
        if shape is None or not isinstance(value, dict | list):
            return value
        if isinstance(value, list):
            return [ordered(item, shape.at(-1)) for item in value]
        names = dict.fromkeys([*(name for name in shape.fields if name in value), *value])
        return {name: ordered(value[name], shape.at(name)) for name in names}

    return plan.with_steps(
        replace(step, args=ordered(step.args, tool.takes))
        if (tool := catalog.get(step.tool))
        else step
        for step in plan.steps
    )


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _paths(prefix: str, shape: Shape, depth: int = _PATH_DEPTH) -> Iterator[tuple[str, Shape]]:
    """Yield the grammar of each reference into a result, with the shape of the value there."""
    if shape.kinds is None or ("object" in shape.kinds and shape.at("\0")):
        yield f"{prefix} PATH", _ANY
        return
    yield prefix, shape
    for name in shape.fields if depth else ():
        if inner := shape.at(name):
            spelt = write_value(Ref("_", (name,)))[1:]
            yield from _paths(f"{prefix} {_literal(spelt)}", inner, depth - 1)
    if depth and "array" in shape.kinds and (item := shape.at(-1)):
        yield from _paths(f"{prefix} INDEX", item, depth - 1)


def _bounded_paths(ref: Ref, shape: Shape) -> list[tuple[str, Shape]]:
    prefix = _literal(write_value(ref))
    paths = list(islice(_paths(prefix, shape), _MOST_PATHS + 1))
    return paths if len(paths) <= _MOST_PATHS else [(f"{prefix} PATH", _ANY)]


class _Writer:
    """Writes the Lark grammar for one `GrammarState`."""

    def __init__(self, state: GrammarState) -> None:
        self.state, self.plan = state, Plan.parse(state.earlier)
        self.terminals: dict[str, str] = {}
        self.values: dict[tuple[int, ...], tuple[str, Shape]] = {}
        results = Results(self.plan, state.catalog)
        self.paths = [
            path
            for step in self.plan.steps
            if step.tool not in (ASK, REPLAN)
            for path in _bounded_paths(Ref(step.id), results.shape(Ref(step.id), step))
        ]
        # Any computed value may stand anywhere. Its types are left to the verifier.
        self.computed = "COMPUTED" if state.computes and self.paths else ""
        self.operands = self.computed and self.either(*(path for path, _ in self.paths))

    def either(self, *options: str | None) -> str:
        """Return the name of a terminal that matches any option, or "" if there are none."""
        body = " | ".join(dict.fromkeys(filter(None, options)))
        return body and self.terminals.setdefault(body, f"T{len(self.terminals)}")

    def grammar(self) -> str:
        catalog, count = self.state.catalog, len(self.plan.steps)
        tools = [*catalog, *filter(None, map(catalog.get, sorted(CONTROL)))]
        bodies = [f"{self.calls(tools)} {self.condition()}"]
        lists = [(path, shape) for path, shape in self.paths if shape.allows("array")]
        if lists or self.computed:
            over = self.either(*(path for path, _ in lists), self.computed)
            # A comprehension uses `item` before it names the list, so any list's items are allowed.
            for _, shape in lists:
                self.paths += _bounded_paths(Ref(ITEM), shape.at(-1) or _ANY)
            self.paths += [('"item" PATH', _ANY)] * bool(self.computed)
            self.values.clear()
            calls = self.calls(t for t in tools if t.name in catalog or t.name == LLM)
            bodies.append(f'"[" {calls} " for item in " {over} {self.condition()} "]"')
        name = next(
            f"s{n}" for n in range(count + 1, 2 * count + 2) if f"s{n}" not in self.plan.by_id
        )
        more = "" if self.state.stepwise else r'"\n"?'
        line = self.either(
            f'"{name} = " {self.either(*bodies)} {more}', '"pass"' * self.state.opening
        )
        thought = r'("# " /[^\x00-\x1f]{1,400}/ "\n")? ' * self.state.stepwise
        if self.state.reasoning and not thought:
            thought = rf'"# " /[^\x00-\x1f]{{1,{REASON_CHARACTERS}}}/ "\n" '
        named = "\n".join(f"{name}: {body}" for body, name in self.terminals.items())
        if self.computed:
            named += computation_terminals(self.operands)
        return f"start: LINE\nLINE: {thought}{line}\n{named}{_COMMON}"

    def calls(self, tools: Iterable[Tool]) -> str:
        return self.either(*map(self.call, tools))

    def call(self, tool: Tool) -> str:
        entries = []
        for name in tool.takes.fields:
            if (shape := tool.takes.at(name)) is None:
                continue
            plain = PARAMETER.fullmatch(name) and name != "_after"
            opening = f"{name}=" if plain else f"**{{{write_value(name)}: "
            entry = f"{_literal(opening)} {self.value(shape)}" + ("" if plain else ' "}"')
            entries.append((entry, name in tool.takes.required))
        if tool.takes.at("\0"):
            entry = self.either(f"/[A-Za-z][A-Za-z0-9_]{{0,60}}=/ {self.value(_ANY)}")
            entries.append((f'{entry} (", " {entry})*', False))
        if ids := self.either(*(_literal(write_value(Ref(name))) for name in self.plan.by_id)):
            entries.append((f'"_after=[" {ids} (", " {ids})* "]"', False))
        return f'{_literal(write_tool(tool.name) + "(")} {self.listed(entries)} ")"'

    def listed(self, entries: list[tuple[str, bool]]) -> str:
        """Return the grammar of comma-separated entries in order. Optional ones may be left out."""
        first = rest = ""
        for entry, required in reversed(entries):
            first = self.either(f"{entry} {rest}", None if required else first)
            rest = self.either(f'(", " {entry}){"" if required else "?"} {rest}')
        return first and first + "?" * (not any(required for _, required in entries))

    def references(self, wanted: Shape) -> str:
        return self.either(
            *(
                p
                for p, shape in self.paths
                if shape.kinds is None or any(map(wanted.allows, shape.kinds))
            ),
            self.computed,
        )

    def value(self, shape: Shape, depth: int = _NESTING) -> str:
        # Cached by schema node, or a recursive schema would be expanded once for each path.
        key = (depth, id(shape.root), *map(id, shape.nodes))
        if key not in self.values:
            options = self.either(self.references(shape), *self.written(shape, depth))
            self.values[key] = (options or '"None"', shape)
        return self.values[key][0]

    def written(self, shape: Shape, depth: int) -> Iterator[str]:
        """Yield the grammars of the literals and f-strings that fit a shape."""
        yield from (_literal(write_value(choice)) for choice in shape.choices)
        if not (free := [o for o in shape.options if "enum" not in o and "const" not in o]):
            return
        kinds = Shape(shape.root, tuple(free)).kinds
        for kind in sorted(kinds or (*_SCALARS, "array", "object")):
            if kind in _SCALARS:
                yield _SCALARS[kind]
            if kind == "string" and (any_ := self.references(_ANY)):
                yield f'"f\\"" PLAIN* ("{{" {any_} "}}" PLAIN*)+ "\\""'
            if kind == "array":
                item = depth and self.value(shape.at(-1) or _ANY, depth - 1)
                yield f'"[" ({item} (", " {item})*)? "]"' if item else '"[]"'
            if kind == "object":
                yield f'"{{" {self.members(shape, depth - 1) if depth else ""} "}}"'

    def members(self, shape: Shape, depth: int) -> str:
        if shape.at("\0"):
            entry = self.either(f'STRING ": " {self.value(_ANY, depth)}')
            return f'({entry} (", " {entry})*)?'
        return self.listed(
            [
                (
                    f"{_literal(write_value(name) + ': ')} {self.value(inner, depth)}",
                    name in shape.required,
                )
                for name in shape.fields
                if (inner := shape.at(name))
            ]
        )

    def condition(self) -> str:
        if not (ref := self.references(_ANY)):
            return ""
        operand = self.either(f'"len(" {ref} ")"', self.value(_ANY, 1))
        test = self.either(f'"not "? ({ref} | {operand} OPERATOR {operand})')
        return f'(" if " {test} ((" and " | " or ") {test}){{0,4}})?'

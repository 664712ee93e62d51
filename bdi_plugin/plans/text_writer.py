"""Writes plans in the text form."""

import json
import re
from itertools import chain, count, islice
from typing import Any

from bdi_plugin.plans.expressions import KEYWORDS, WORD
from bdi_plugin.plans.operators import ATOM, COMPREHENSIONS, KEYED, METHODS, PRECEDENCE, SIGNS
from bdi_plugin.plans.steps import BasePlan, Step, fresh_id
from bdi_plugin.plans.text_reader import PARAMETER, TOOL
from bdi_plugin.plans.values import (
    ITEM,
    SEEN,
    SEEN_NAME,
    Operation,
    Path,
    Ref,
    Text,
    Variable,
    references,
)

_WORD = re.compile(WORD)


def write_plan(plan: BasePlan) -> str:
    lines = [write_step(step) for step in plan.steps] or ["pass"]
    return "\n".join([*lines, "fork_join"] if plan.fork_join else lines)


def write_step(step: Step) -> str:
    item = fresh_id("item", step.depends_on)
    args = [
        f"{key}={write_value(value, item)}"
        if PARAMETER.fullmatch(key) and key != "_after"
        else "**" + write_value({key: value}, item)
        for key, value in step.args.items()
    ]
    if step.after:
        args.append(f"_after=[{', '.join(map(_id, step.after))}]")
    call = f"{write_tool(step.tool)}({', '.join(args)})"
    if step.each is not None:
        call += f" for {item} in {_Writer(item).operand(step.each, 1)}"
    if step.when is not None:
        call += f" if {_Writer(item).operand(step.when, 1)}"
    return f"{_id(step.id)} = {call if step.each is None else f'[{call}]'}"


def write_tool(name: str) -> str:
    return name if TOOL.fullmatch(name) else _string(name)


def write_value(value: Any, item: str = "item") -> str:
    """Return a value in the text form. `item` is the name to give a loop's variable."""
    return _string(value) if isinstance(value, str) else _Writer(item).value(value)


class _Writer:
    """Writes values in one scope. `names` are those of the variables in it, outermost first."""

    def __init__(self, item: str, names: tuple[str, ...] = ()) -> None:
        self.item, self.names = item, names

    def value(self, value: Any) -> str:
        if isinstance(value, str):
            return _string(value)
        if isinstance(value, Ref):
            name = {ITEM: self.item, SEEN: SEEN_NAME}.get(value.step) or _id(value.step)
            return name + _path(value.path)
        if isinstance(value, Variable):
            return self.names[-1 - value.index] + _path(value.path)
        if isinstance(value, Text):
            return f'f"{"".join(map(self._part, value.parts))}"'
        if isinstance(value, Operation):
            text = self._operation(value)
            bare = not value.path or value.op not in PRECEDENCE
            return (text if bare else f"({text})") + _path(value.path)
        if isinstance(value, list):
            return f"[{', '.join(map(self.value, value))}]"
        if isinstance(value, dict):
            pairs = (f"{_string(key)}: {self.value(each)}" for key, each in value.items())
            return f"{{{', '.join(pairs)}}}"
        return repr(value)

    def operand(self, value: Any, least: int) -> str:
        """Write a value, in parentheses if its precedence is below `least`."""
        text, precedence = self.value(value), ATOM
        if isinstance(value, Operation) and not value.path:
            precedence = PRECEDENCE.get(value.op, ATOM)
        elif isinstance(value, int | float | None):
            precedence = PRECEDENCE["neg" if text[0] == "-" else "**"]
        return text if precedence >= least else f"({text})"

    def _part(self, part: Any) -> str:
        if isinstance(part, str):
            return _string(part)[1:-1].replace("{", "{{").replace("}", "}}")
        text = self.value(part)
        return f"{{({text})}}" if text[0] == "{" else f"{{{text}}}"

    def _operation(self, operation: Operation) -> str:
        op, (first, *rest) = operation.op, operation.operands
        if op in PRECEDENCE:
            return self._operator(op, first, rest)
        if op in COMPREHENSIONS:
            return self._comprehension(operation)
        if op in KEYED:
            return self._keyed(op, first, *rest)
        if op == "[:]":
            bounds = ":".join("" if one is None else self.value(one) for one in rest)
            return f"{self.operand(first, ATOM)}[{bounds.removesuffix(':')}]"
        others = ", ".join(map(self.value, rest))
        if op == "[]":
            return f"{self.operand(first, ATOM)}[{others}]"
        if op in METHODS:
            return f"{self.operand(first, ATOM)}.{op}({others})"
        return f"{op}({self.value(first)}{others and ', '}{others})"

    def _operator(self, op: str, first: Any, rest: list[Any]) -> str:
        own = PRECEDENCE[op]
        if op == "not":
            return f"not {self.operand(first, own + 1)}"
        if op in SIGNS:
            # A sign that touched a digit would be read as part of the number.
            text = self.operand(first, ATOM)
            return SIGNS[op] + (f"({text})" if text[0].isdigit() else text)
        if op == "if":
            return (
                f"{self.operand(first, 1)} if {self.operand(rest[0], 1)} else {self.value(rest[1])}"
            )
        if op == "**":
            base = self.operand(first, own + isinstance(first, Operation))
            return f"{base} ** {self.operand(rest[0], own - 1)}"
        left = self.operand(first, own + (own <= PRECEDENCE["=="]))
        return f" {op} ".join([left, *(self.operand(one, own + 1) for one in rest)])

    def _keyed(self, op: str, source: Any, key: Operation | None, *option: Any) -> str:
        written = [self.value(source)]
        if key:
            inner = self._inside(key, key)
            written.append(f"key=lambda {inner.names[-1]}: {inner.value(key.operands[0])}")
        if option and (op != "sorted" or option[0] is not False):
            written.append(f"{'reverse' if op == 'sorted' else 'default'}={self.value(option[0])}")
        return f"{op}({', '.join(written)})"

    def _comprehension(self, operation: Operation) -> str:
        writer, clauses, body = self, [], operation
        while True:
            source, element, *filters = body.operands
            inner = writer._inside(element, operation)
            names = ", ".join(inner.names[-element.binds :])
            clauses.append(f"for {names} in {writer.operand(source, 1)}")
            clauses += [f"if {inner.operand(one.operands[0], 1)}" for one in filters]
            if body.op == "for":
                return f"[{inner.value(element.operands[0])} {' '.join(clauses)}]"
            writer, body = inner, element.operands[0]

    def _inside(self, function: Operation, scope: Operation) -> "_Writer":
        """Return a writer for a lambda's body. Its variables hide no step that `scope` uses."""
        taken = {*self.names, *(ref.step for ref in references(scope))}
        free = (name for name in chain("xyz", (f"x{n}" for n in count(4))) if name not in taken)
        return _Writer(self.item, (*self.names, *islice(free, function.binds)))


def _path(path: Path) -> str:
    return "".join(
        f".{key}" if isinstance(key, str) and _WORD.fullmatch(key) else f"[{write_value(key)}]"
        for key in path
    )


def _id(name: str) -> str:
    return name if _WORD.fullmatch(name) and name not in KEYWORDS else f"`{name}`"


def _string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)

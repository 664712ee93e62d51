"""Writes plans in the text form."""

import json
import re
from typing import Any

from bdi_plugin.plans.expressions import KEYWORDS, WORD
from bdi_plugin.plans.steps import BasePlan, Step, fresh_id
from bdi_plugin.plans.text_reader import PARAMETER, TOOL
from bdi_plugin.plans.values import ITEM, SEEN, SEEN_NAME, Condition, Ref, Text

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
        call += f" for {item} in {write_value(step.each)}"
    if step.when is not None:
        call += f" if {write_value(step.when, item)}"
    return f"{_id(step.id)} = {call if step.each is None else f'[{call}]'}"


def write_tool(name: str) -> str:
    return name if TOOL.fullmatch(name) else _string(name)


def write_value(value: Any, item: str = "item") -> str:
    """Return a value in the text form. `item` is the name to give a loop's variable."""
    if isinstance(value, str):
        return _string(value)
    if isinstance(value, Ref):
        return ({ITEM: item, SEEN: SEEN_NAME}.get(value.step) or _id(value.step)) + "".join(
            f".{key}" if isinstance(key, str) and _WORD.fullmatch(key) else f"[{write_value(key)}]"
            for key in value.path
        )
    if isinstance(value, Text):
        parts = (
            f"{{{write_value(part, item)}}}"
            if isinstance(part, Ref)
            else _string(part)[1:-1].replace("{", "{{").replace("}", "}}")
            for part in value.parts
        )
        return f'f"{"".join(parts)}"'
    if isinstance(value, Condition):
        return _condition(value, item)
    if isinstance(value, list):
        return f"[{', '.join(write_value(each, item) for each in value)}]"
    if isinstance(value, dict):
        pairs = (f"{_string(key)}: {write_value(each, item)}" for key, each in value.items())
        return f"{{{', '.join(pairs)}}}"
    return repr(value)


def _condition(condition: Condition, item: str) -> str:
    if condition.op == "len":
        return f"len({write_value(condition.operands[0], item)})"
    operands = [
        f"({write_value(operand, item)})"
        if isinstance(operand, Condition) and _precedence(operand) <= _precedence(condition)
        else write_value(operand, item)
        for operand in condition.operands
    ]
    return f"not {operands[0]}" if condition.op == "not" else f" {condition.op} ".join(operands)


def _precedence(condition: Condition) -> int:
    return {"or": 0, "and": 1, "not": 2, "len": 4}.get(condition.op, 3)


def _id(name: str) -> str:
    return name if _WORD.fullmatch(name) and name not in KEYWORDS else f"`{name}`"


def _string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)

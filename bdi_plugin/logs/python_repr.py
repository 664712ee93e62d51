"""Reads data that was logged with Python's `str()`. The text is parsed, and never evaluated."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

from bdi_plugin.plain_data import decode_json, jsonable

# A syntax tree takes about a hundred times the memory of its text.
_LONGEST = 1_000_000
_OPENING = re.compile(r"[\[{]|\(.*,|[A-Z]\w*\(\w+=|(?:Ordered|default)[Dd]ict\(")
# pydantic prints a model as `code='K-41' left=4`.
_MODEL = re.compile(r"(?=\w+=).*?\w=['\"]")
_QUOTED = r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_FIELD_GAP = re.compile(rf"{_QUOTED}|(?<!,) (?=\w+=)")
# An enum prints as `<Size.S: 'small'>`, and most other objects as `<Lock object at 0x7f>`.
_ANGLED = re.compile(rf"{_QUOTED}|<\w+\.\w+: ([^<>]++)>|<[^<>]++>")


def decoded(value: Any) -> Any:
    """Decode text that is JSON, or a container or an object as Python prints it."""
    if not isinstance(value, str):
        return value
    if not isinstance(data := decode_json(value), str):
        return data
    if value.startswith(('"{', '"[')):  # Encoded twice.
        with suppress(ValueError):
            return data if isinstance(data := decoded(json.loads(value)), dict | list) else value
    if len(text := value.strip()) > _LONGEST:
        return value
    if _MODEL.match(text):
        text = f"Model({_FIELD_GAP.sub(lambda found: found[1] or ', ', text)})"
    if not _OPENING.match(text) or text[-1] not in ")]}":
        return value
    text = _ANGLED.sub(lambda found: found[1] or found[2] or repr(found[0]), text)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text, mode="eval").body
            data = None if isinstance(tree, ast.Set) else _data(tree)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return value
    return jsonable(data) if isinstance(data, dict | list) else value


def _data(node: ast.expr | None) -> Any:
    match node:
        case ast.Dict(keys, values):
            return {_data(key): _data(item) for key, item in zip(keys, values, strict=True)}
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            return [_data(item) for item in items]
        case ast.Call(ast.Name("OrderedDict" | "defaultdict"), [*_, items]):
            return dict(_data(items))
        case ast.Attribute(ast.Name("np"), "True_" | "False_" as truth):
            return truth == "True_"
        case ast.Call(args=[], keywords=fields) if fields:
            return {field.arg: _data(field.value) for field in fields}
        case ast.Call(args=[ast.Constant(inner)], keywords=[]):  # Decimal('1.5'), UUID('…')
            return inner
        case ast.Call():
            return ast.unparse(node)
        case ast.Name("nan" | "inf") | ast.UnaryOp(ast.USub(), ast.Name("inf")):
            return None
        case ast.Constant(constant) if constant is not Ellipsis:
            return constant
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
    raise ValueError("the text is not data")

"""The operations of the plan language: their operands, their precedence and Python's equivalents.

Most operations take their operands as they are written. These take them in a fixed order:

- `for`: the list, a lambda for each element, and perhaps a lambda that filters.
- `for*`: the same, for a clause that others follow. Its elements are lists, which are joined.
- `min` and `max`: the list, a lambda or None for the key, and perhaps the default.
- `sorted`: the list, a lambda or None for the key, and whether to reverse.
- `if`: the value if true, the condition, and the value if false.
- `[:]`: the value, and then the start, stop and step, each of which may be None.
"""

import operator
import sys
from collections.abc import Callable
from typing import Any

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
    "in": lambda item, whole: item in whole,
    "not in": lambda item, whole: item not in whole,
}
ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "neg": operator.neg,
    "pos": operator.pos,
    "abs": abs,
    "round": round,
}
SIGNS = {"neg": "-", "pos": "+"}
KEYED = ("min", "max", "sorted")
COMPREHENSIONS = ("for", "for*")
FUNCTIONS = (*KEYED, "len", "sum", "round", "abs", "any", "all", "list", "format")
METHODS = ("items", "keys", "values", "get")
CONDITIONS = frozenset({*COMPARISONS, "and", "or", "not", "len"})
BRANCHING = frozenset({"and", "or", "if", "lambda"})
"""The operations that may leave an operand unevaluated."""

OPERANDS: dict[str, tuple[int, int]] = {
    **dict.fromkeys((*COMPARISONS, "+", "-", "*", "/", "//", "%", "**", "[]", "format"), (2, 2)),
    **dict.fromkeys(("not", *SIGNS, "len", "abs", "any", "all", "list"), (1, 1)),
    **dict.fromkeys(("items", "keys", "values"), (1, 1)),
    **dict.fromkeys(("and", "or"), (2, sys.maxsize)),
    **dict.fromkeys(("sum", "round"), (1, 2)),
    **dict.fromkeys(("min", "max", "get", *COMPREHENSIONS), (2, 3)),
    **dict.fromkeys(("sorted", "if"), (3, 3)),
    "[:]": (4, 4),
}
"""The fewest and the most operands that each operation takes."""

PRECEDENCE = {
    **{"if": 0, "or": 1, "and": 2, "not": 3},
    **dict.fromkeys(COMPARISONS, 4),
    **dict.fromkeys(("+", "-"), 5),
    **dict.fromkeys(("*", "/", "//", "%"), 6),
    **dict.fromkeys(SIGNS, 7),
    "**": 8,
}
ATOM = 9
"""The precedence of whatever never needs parentheses."""

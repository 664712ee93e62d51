"""The parts of a plan's values that are not JSON: references, text and operations."""

import json
from dataclasses import dataclass
from typing import Any, NoReturn

Path = tuple[str | int, ...]

ITEM = "$item"
"""Stands for the loop variable of a for-each step. No step can have this id."""

SEEN, SEEN_NAME = "$seen", "seen"
"""Stands for earlier turns' results, by tool. Plans write it `seen`, unless a step has that id."""


class UnresolvedError(Exception):
    """A reference or an operation cannot be evaluated against the actual tool results."""


class Inexact:
    """Stands for a part of a result that was altered on its way. No step may use it."""

    def refuse(self) -> NoReturn:
        raise UnresolvedError(
            "it needs a value that cannot be passed on exactly: one that is not JSON, "
            "or that other middleware has shortened or moved"
        )

    def __str__(self) -> str:
        self.refuse()


@dataclass(frozen=True, slots=True)
class Ref:
    """A reference to the result of a step, or to a part of it.

    Args:
        step: The step's id, or `ITEM` for a loop's variable, or `SEEN` for earlier turns.
        path: The keys and indices that lead into the result. Empty means the whole result.
    """

    step: str
    path: Path = ()


@dataclass(frozen=True, slots=True)
class Text:
    """A string with references in it, written as an f-string in a plan.

    Args:
        parts: The literal strings, references and computed values to join, in order.
    """

    parts: tuple[Any, ...]


@dataclass(frozen=True, slots=True)
class Variable:
    """A variable of a comprehension or of a key. It has no name, so names cannot matter.

    Args:
        index: How many of the variables in scope were bound after this one.
        path: The keys and indices that lead into its value.
    """

    index: int
    path: Path = ()


@dataclass(frozen=True, slots=True)
class Operation:
    """A condition or a computation.

    Args:
        op: A key of `operators.OPERANDS`, or "lambda" for a key or a comprehension's body.
        operands: The values that it works on.
        path: The keys and indices that lead into its result.
        binds: The number of variables that a lambda binds. More than one unpacks its argument.
    """

    op: str
    operands: tuple[Any, ...]
    path: Path = ()
    binds: int = 0


def as_text(value: Any) -> str:
    """Return a string unchanged, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)

"""Parses the literals and references in a plan's text form."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bdi_plugin.plans.operators import METHODS
from bdi_plugin.plans.options import ParseOptions
from bdi_plugin.plans.scanner import Scanner
from bdi_plugin.plans.steps import STEP_ID
from bdi_plugin.plans.values import Ref

WORD = r"[^\W\d]\w{0,127}(?!\w)"
CONSTANTS = {"True": True, "False": False, "None": None, "true": True, "false": False, "null": None}
KEYWORDS = frozenset({*CONSTANTS, "and", "or", "not", "in", "is", "if", "else", "for", "pass"})
NAME = re.compile(rf"({WORD})|`({STEP_ID.pattern})`")

CALL_AHEAD = re.compile(r"[^\W\d][\w.\-]*+\(")
METHOD = re.compile(rf"\.({'|'.join(METHODS)})\(")

_FIELD = re.compile(r"\.(\w+)")
_DOLLAR = re.compile(r"\$(\{)?(\w{1,100})")
_CURLY_QUOTES = re.compile(r"“([^“”\n]*)”")


class Expressions(Scanner):
    """Parses literals and references. Subclasses add operations, and say what a call means."""

    def __init__(self, text: str, parsing: ParseOptions) -> None:
        super().__init__(text)
        self.parsing = parsing
        self.nesting = 0

    def forgive(self, code: str, fault: str, done: str) -> None:
        """Fail with `fault` in a strict parse. In a lenient one, record the correction `done`."""
        if not self.parsing.lenient:
            self.fail(fault)
        self.parsing.note(code, done)

    def call_value(self) -> Any:
        """Parse a value that starts with a name and a parenthesis."""
        self.fail("a value cannot be a call")

    def field(self) -> Any:
        """Parse what is between the braces of an f-string."""
        return self.reference()

    @contextmanager
    def deeper(self, *, bracket: bool = True) -> Iterator[None]:
        """Enter one level of nesting, and fail if that is past the limit."""
        self.nesting += 1
        if self.nesting > self.parsing.limits.nesting:
            self.fail(f"a value is nested past the limit of {self.parsing.limits.nesting} levels")
        self.brackets += bracket
        yield
        self.brackets -= bracket
        self.nesting -= 1

    def items(self, closing: str) -> Iterator[None]:
        """Yield before each item of a comma-separated list, then consume the closing bracket."""
        while not self.take(closing):
            yield
            if not self.take(",") and self.peek() != closing:
                self.fail(f"expected `,` or `{closing}`")

    def value(self) -> Any:
        return self.atom()

    def atom(self) -> Any:
        char = self.peek()
        if char in ("[", "(", "{"):
            self.at += 1
            with self.deeper():
                return self._mapping() if char == "{" else self.sequence(char)
        if char in "\"'fFrR" and (text := self.string(self.field)) is not None:
            return text
        if char in "0123456789+-." and (number := self.number()) is not None:
            return number
        if char == "“" and (quoted := self.match(_CURLY_QUOTES)):
            self.forgive("quotes", "use straight quotes", "read curly quotes as straight ones")
            return quoted[1]
        if CALL_AHEAD.match(self.text, self.at):
            return self.call_value()
        if (word := NAME.match(self.text, self.at)) and word[0] in CONSTANTS:
            self.at = word.end()
            return CONSTANTS[word[0]]
        return self.reference()

    def sequence(self, opening: str) -> Any:
        values = []
        for _ in self.items("]" if opening == "[" else ")"):
            values.append(self.value())
            if opening == "(" and len(values) == 1 and self.take(")"):
                return values[0]
        return values

    def _mapping(self) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for _ in self.items("}"):
            key = self.string()
            if key is None:
                if not (word := self.match(NAME)):
                    self.fail("expected a key in quotes")
                key = word[1] or word[2]
                if self.peek() != ":":
                    self.fail("a key must be text in quotes; keys cannot be computed")
                self.forgive("quotes", "put keys in quotes", "put quotes around a key")
            if key in mapping:
                self.fail(f"the key `{key}` is given twice")
            self.expect(":")
            mapping[key] = self.value()
        return mapping

    def reference(self) -> Ref:
        if self.peek() == "$" and (dollar := self.match(_DOLLAR)):
            self.forgive("reference", "write a reference as s1.field", "rewrote $-style references")
            path = self.path()
            if dollar[1]:
                self.expect("}")
                path += self.path()
            return Ref(self.parsing.numbered(dollar[2]), path)
        name = self.match(NAME)
        if not name or name[0] in KEYWORDS:
            self.at = name.start() if name else self.at
            self.fail("expected a value")
        return Ref(name[1] or name[2], self.path())

    def path(self) -> tuple[str | int, ...]:
        """Parse fields and constant indices, and stop at a method or at any other index."""
        path: list[str | int] = []
        while len(path) <= self.parsing.limits.nesting:
            start = self.at
            if field := _FIELD.match(self.text, start):
                if field[1] in METHODS and self.text.startswith("(", field.end()):
                    return tuple(path)
                self.at = field.end()
                path.append(int(field[1]) if re.fullmatch("[0-9]{1,9}", field[1]) else field[1])
            elif self.text.startswith("[", start):
                self.at += 1
                key = self.string()
                key = self.number() if key is None else key
                if key is None or not self.take("]"):
                    self.at = start
                    return tuple(path)
                if not isinstance(key, str | int):
                    self.fail("an index must be a whole number or a string")
                path.append(key)
            else:
                return tuple(path)
        self.fail(f"a path is past the nesting limit of {self.parsing.limits.nesting} levels")

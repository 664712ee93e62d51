"""A cursor over plan text, and the literals that it can read: strings and numbers."""

import math
import re
from collections.abc import Callable
from typing import Any, NoReturn

from bdi_plugin.errors import PlanSyntaxError
from bdi_plugin.plans.values import interpolate

_BLANK = re.compile(r"(?:\s+|#[^\n]*)*+")
_BLANK_IN_LINE = re.compile(r"[^\S\n]*+(?:#[^\n]*)?")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+(\.[0-9]*)?|(\.[0-9]+))([eE][-+]?[0-9]+)?(?![\w.])")
_SIMPLE_STRING = re.compile(r'"([^"\\\n]*+)"(?!")|\'([^\'\\\n]*+)\'(?!\')')
_OPENING = re.compile(r"([fFrR]?)(\"\"\"|'''|[\"'])")
_ORDINARY = re.compile(r"[^\\\n\"'{}]+")
_CODE_POINT = re.compile(r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8}))")
_ESCAPES = dict(zip("ntrbf\\\"'/\n", [*"\n\t\r\b\f\\\"'/", ""], strict=True))


class Scanner:
    """A cursor over plan text. Inside brackets, newlines count as whitespace."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0
        self.brackets = 0

    def fail(self, message: str) -> NoReturn:
        line = self.text.count("\n", 0, self.at) + 1
        if not self.text[self.at :].strip():
            raise PlanSyntaxError(f"line {line}: the plan is cut off; {message}")
        found = self.text[self.at : self.at + 30].split("\n")[0]
        raise PlanSyntaxError(f"line {line}: {message}, at {f'`{found}`' if found else 'its end'}")

    def peek(self) -> str:
        """Skip whitespace and comments, and return the next character, or "" at the end."""
        char = self.text[self.at : self.at + 1]
        if char == "#" or char.isspace():
            self.skip(lines=self.brackets > 0)
            char = self.text[self.at : self.at + 1]
        return char

    def skip(self, *, lines: bool) -> None:
        blank = (_BLANK if lines else _BLANK_IN_LINE).match(self.text, self.at)
        self.at = blank.end() if blank else self.at

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Skip whitespace, then consume and return the pattern's match, if there is one."""
        self.peek()
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def take(self, char: str) -> bool:
        found = self.peek() == char
        self.at += found
        return found

    def expect(self, char: str) -> None:
        if not self.take(char):
            self.fail(f"expected `{char}`")

    def number(self) -> int | float | None:
        if not (found := self.match(_NUMBER)):
            return None
        digits = found[0].lstrip("+-")
        if len(digits) > 400 or (any(found.groups()) and not math.isfinite(float(digits))):
            self.at = found.start()
            self.fail("this number is too large")
        if any(found.groups()):
            return float(found[0])
        if len(digits) > 1 and digits[0] == "0":
            self.at = found.start()
            self.fail("a number cannot start with 0; put it in quotes if it is text")
        return int(found[0])

    def string(self, field: Callable[[], Any] | None = None) -> Any:
        """Read a string literal, or return None if there is none here.

        An f-string is read only if `field` is given to parse its fields, and may give a `Text`.
        """
        if simple := self.match(_SIMPLE_STRING):
            return simple[0][1:-1]
        opening = _OPENING.match(self.text, self.at)
        if not opening or (opening[1] in ("f", "F") and field is None):
            return None
        self.at = opening.end()
        prefix, quote = opening[1].lower(), opening[2]
        parts: list[Any] = []
        run: list[str] = []
        while not self.text.startswith(quote, self.at):
            char = self.text[self.at : self.at + 1]
            if not char or (char == "\n" and len(quote) == 1):
                self.fail("a string is not closed")
            if ordinary := _ORDINARY.match(self.text, self.at):
                run.append(ordinary[0])
                self.at = ordinary.end()
            elif char == "\\":
                run.append(self._escape(raw=prefix == "r"))
            elif field and prefix == "f" and char in "{}":
                self.at += 1
                if self.text.startswith(char, self.at):
                    run.append(char)
                    self.at += 1
                elif char == "}":
                    self.fail("write `}}` for a brace in an f-string")
                else:
                    parts += [self._joined(run), field()]
                    run = []
                    if not self.take("}"):
                        self.fail("expected `}` after a value in an f-string, as in {s1.id}")
            else:
                run.append(char)
                self.at += 1
        parts.append(self._joined(run))
        self.at += len(quote)
        return interpolate(parts)

    def _escape(self, *, raw: bool) -> str:
        if not raw and (found := _CODE_POINT.match(self.text, self.at)):
            point = int(found[0][2:], 16)
            if point > 0x10FFFF:
                self.fail("this escape is not a character")
            self.at = found.end()
            return chr(point)
        pair = self.text[self.at : self.at + 2]
        self.at += len(pair)
        return pair if raw else _ESCAPES.get(pair[1:], pair)

    def _joined(self, run: list[str]) -> str:
        """Join pieces, making one character of each JSON-style surrogate pair."""
        try:
            return "".join(run).encode("utf-16-le", "surrogatepass").decode("utf-16-le")
        except UnicodeDecodeError:
            self.fail("a string holds half of a surrogate pair")

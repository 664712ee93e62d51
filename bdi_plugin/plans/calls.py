"""Parses calls of the language's functions, and tells them from calls of tools."""

import re
from typing import Any

from bdi_plugin.plans.computations import Computations
from bdi_plugin.plans.expressions import CALL_AHEAD, CONSTANTS, NAME
from bdi_plugin.plans.operators import FUNCTIONS, KEYED, METHODS
from bdi_plugin.plans.values import Operation, Ref, indexed

_FUNCTION = re.compile(rf"({'|'.join(FUNCTIONS)})\(")
# A tool's name may hold dots, hyphens and slashes, as `s1.prices.keys` and `s1.total/len` do.
_COMPUTING = re.compile(rf"(?:.+[-/])?(?:{'|'.join(FUNCTIONS)})?|.+\.({'|'.join(METHODS)})")
_NAMED_ARGUMENT = re.compile(r"""\s*+(?:\*\*|(?:[\w$@][\w.\-]*+|"[^"\n]*+")\s*+(?:=(?!=)|:))""")
_NO_ARGUMENT = re.compile(r"\s*+\)")
_BINDER = re.compile(r".{0,200}?(?:\bfor [\w, ()]{1,80} in\b|=\s*lambda\b)")
_OPTION = re.compile(r"(\w++)\s*+=(?!=)")
_LAMBDA = re.compile(r"lambda\b")
_OPTIONS = {
    **dict.fromkeys(("min", "max"), ("key", "default")),
    **{"sorted": ("key", "reverse"), "sum": ("start",), "round": ("ndigits",)},
}


class Calls(Computations):
    """Adds functions to the values that are parsed. A subclass decides what a tool's call means."""

    def nested_call(self) -> Ref:
        self.fail("a value cannot be a call")

    def is_tool(self, name: str, start: int, *, line: bool = False) -> bool:
        """Return whether a call, whose arguments begin at `start`, is of a tool.

        `line` says that the call is all of a step, as in `s2 = db.keys()`.
        """
        if not (found := _COMPUTING.fullmatch(name)) or _NAMED_ARGUMENT.match(self.text, start):
            return True
        if _NO_ARGUMENT.match(self.text, start) and (
            not found[1] or (line and not self.parsing.lenient)
        ):
            return True
        return self.parsing.parameters(name) is not None and not _BINDER.match(self.text, start)

    def call_value(self) -> Any:
        ahead = CALL_AHEAD.match(self.text, self.at)
        assert ahead is not None
        counts = self.guarding and ahead[0] == "len("
        if not counts and self.is_tool(ahead[0][:-1], ahead.end()):
            with self.deeper():
                return self.nested_call()
        if not (function := self.match(_FUNCTION)):
            name = NAME.match(self.text, self.at)
            if name and name[0] in CONSTANTS:
                self.at = name.end()
                return CONSTANTS[name[0]]
            return self.reference()
        with self.deeper():
            if counts:
                return self.operation("len", self.sequence("("))
            return self._function(function[1])

    def _function(self, name: str) -> Operation:
        given, options = [], {}
        for _ in self.items(")"):
            if option := self.match(_OPTION):
                if option[1] not in _OPTIONS.get(name, ()) or option[1] in options:
                    self.fail(f"`{name}` cannot take `{option[1]}=` here")
                options[option[1]] = self._key() if option[1] == "key" else self.value()
            elif options:
                self.fail(f"the values for `{name}` come before its options")
            else:
                value = self.value()
                given.append(self.comprehension(value, self.clauses()))
        if name not in KEYED:
            return self.operation(name, *given, *options.values())
        if len(given) != 1 and (name == "sorted" or "default" in options or not given):
            self.fail(f"`{name}` takes one list")
        key = options.pop("key", None)
        rest = [options.get("reverse", False)] if name == "sorted" else options.values()
        return self.operation(name, given[0] if len(given) == 1 else given, key, *rest)

    def _key(self) -> Operation | None:
        if self.match(_LAMBDA):
            name = self.variable()
            self.expect(":")
            return self.function([name], self.value())
        # No step's id can be empty, so this variable hides nothing.
        item = Ref("")
        match self.value():
            case None:
                return None
            case Ref(step, ()) if step in ("len", "abs", "sum"):
                return self.function([""], Operation(step, (item,)))
            case Ref(step, (*path, "get")):
                return self.function([""], Operation("get", (indexed(Ref(step), *path), item)))
        self.fail("write a key as `key=lambda r: r.field`")

"""Writes a call as one line, and reads such a line back.

    book room @double; nights 2; extras [{extra @parking; billing DAILY}]

Text needs no quotes unless it could be taken for syntax. A line is parsed, never evaluated.
"""

import json
import re
from collections.abc import Callable
from typing import Any

from bdi_plugin.catalog.shapes import kind_of
from bdi_plugin.records.run import Call
from bdi_plugin.transcripts.format import UNKNOWN, Parameter
from bdi_plugin.transcripts.references import LATEST, Scope, Target
from bdi_plugin.transcripts.results import identity

BARE = r'[^\x00-\x20;\[\]{}@?"][^\x00-\x1f;\]}]*'
"""The pattern of text that needs no quotes."""

QUOTED = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'
SCALAR = r"-?(?:0|[1-9][0-9]{0,30})(?:\.[0-9]{1,20})?(?:e[-+]?[0-9]{1,2})?|true|false|null"

_BARE, _QUOTED, _SCALAR = map(re.compile, (BARE, QUOTED, SCALAR))
_REFERENCE, _NAME = re.compile(r"@[^;\]}]*"), re.compile(r"[^\s;\]}]+")


MISTAKES = (
    *("error", "refused", "later turn", "failed call"),
    *("made-up id", "never seen", "unreadable", "repeated call"),
)
"""The reasons for a hand-over which mean that the adapter went wrong, not that it held back."""


class UnusableLineError(ValueError):
    """A line cannot be made into a call. `reason` is recorded as the reason for the hand-over."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


def write_line(call: Call, scope: Scope) -> str:
    """Write a call as a line. A value that the adapter could not have known is written as `?`."""
    if (tool := scope.format.tools.get(call.tool)) is None:
        return UNKNOWN
    if tool.host_only or not call.args.keys() <= tool.arguments.fields.keys():
        return f"{tool.alias} {UNKNOWN}"
    return f"{tool.alias} {_members(tool.arguments, call.args, scope)}".rstrip()


def _members(parameter: Parameter, given: dict[str, Any], scope: Scope) -> str:
    members = []
    for name, inner in parameter.fields.items():
        if name in given:
            text = _value(inner, given[name], scope)
            members += [] if inner.implicit and text == LATEST else [f"{inner.alias} {text}"]
    return "; ".join(members)


def _value(parameter: Parameter, value: Any, scope: Scope) -> str:
    same = identity(value)
    for reference, target in scope.references(parameter).items():
        if identity(target.value) == same:
            return reference
    if kind_of(value) not in parameter.kinds:
        return UNKNOWN
    if isinstance(value, dict):
        fits = value.keys() <= parameter.fields.keys()
        return f"{{{_members(parameter, value, scope)}}}" if fits else UNKNOWN
    if isinstance(value, list):
        item = parameter.item or Parameter()
        return f"[{'; '.join(_value(item, one, scope) for one in value)}]"
    if scope.invented(parameter, value, results=False):
        return UNKNOWN
    if not isinstance(value, str):
        return text if _SCALAR.fullmatch(text := json.dumps(value)) else UNKNOWN
    value = value.strip().lower() if parameter.caseless else value
    ambiguous = parameter.kinds != {"string"} and _SCALAR.fullmatch(value)
    bare = _BARE.fullmatch(value) and value == value.strip() and not ambiguous
    return value if bare else json.dumps(value, ensure_ascii=False)


def read_line(
    line: str, scope: Scope, refer: Callable[[Target, Parameter], Any]
) -> tuple[str, dict[str, Any]]:
    """Parse a line into its tool and arguments, with `refer` applied to references.

    Raises:
        UnusableLineError: The line is malformed, leaves a value to the host, refers to nothing,
            or holds an id that came from no message and no result.
    """
    alias, _, rest = line.strip().partition(" ")
    if UNKNOWN in (alias, rest):
        raise UnusableLineError("left to the host", line)
    if (name := scope.format.by_alias.get(alias)) is None:
        raise UnusableLineError("unreadable", f"no tool is called `{alias[:40]}`")
    if scope.format.tools[name].host_only:
        raise UnusableLineError("left to the host", line)
    return name, _Reader(rest, scope, refer).members(scope.format.tools[name].arguments, "")


class _Reader:
    def __init__(self, text: str, scope: Scope, refer: Callable[[Target, Parameter], Any]) -> None:
        self.text, self.at, self.scope, self.refer = text, 0, scope, refer

    def members(self, parameter: Parameter, closing: str) -> dict[str, Any]:
        names = {inner.alias: name for name, inner in parameter.fields.items()}
        given: dict[str, Any] = {}
        while self._has_more(closing, first=not given):
            name = names.get(self._match(_NAME) or "")
            if name is None or name in given or not self._take(" "):
                raise self._unreadable("a parameter")
            given[name] = self._value(parameter.fields[name])
        return {
            name: given[name] if name in given else self._resolved(inner, LATEST)
            for name, inner in parameter.fields.items()
            if name in given or inner.implicit
        }

    def _value(self, parameter: Parameter) -> Any:
        if self._take(UNKNOWN):
            raise UnusableLineError("left to the host", self.text)
        if reference := self._match(_REFERENCE):
            return self._resolved(parameter, reference.strip())
        if "object" in parameter.kinds and self._take("{"):
            return self.members(parameter, "}")
        if "array" in parameter.kinds and self._take("["):
            items: list[Any] = []
            while self._has_more("]", first=not items):
                items.append(self._value(parameter.item or Parameter()))
            return items
        if quoted := self._match(_QUOTED):
            value = json.loads(quoted).encode(errors="replace").decode()
        elif bare := (self._match(_BARE) or "").strip():
            typed = parameter.kinds != {"string"} and _SCALAR.fullmatch(bare)
            value = json.loads(bare) if typed else bare
        else:
            raise self._unreadable("a value")
        if invented := self.scope.invented(parameter, value):
            raise UnusableLineError("made-up id", f"nothing gave the id `{invented[:80]}`")
        return self.scope.spelling(value) if parameter.caseless and type(value) is str else value

    def _resolved(self, parameter: Parameter, reference: str) -> Any:
        if (target := self.scope.references(parameter).get(reference)) is None:
            raise UnusableLineError("never seen", f"`{reference[:60]}` refers to nothing")
        return self.refer(target, parameter)

    def _has_more(self, closing: str, *, first: bool) -> bool:
        if self._take(closing) if closing else self.at == len(self.text):
            return False
        if not first and not self._take("; "):
            raise self._unreadable("`; `")
        return True

    def _take(self, text: str) -> bool:
        found = self.text.startswith(text, self.at)
        self.at += len(text) * found
        return found

    def _match(self, pattern: re.Pattern[str]) -> str | None:
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found[0] if found else None

    def _unreadable(self, wanted: str) -> UnusableLineError:
        return UnusableLineError(
            "unreadable", f"expected {wanted} at {self.text[self.at :][:40]!r}"
        )

"""Rules that a user sets without writing a plugin."""

import glob
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from bdi_plugin.catalog.catalog import suggest
from bdi_plugin.catalog.dialects import compile_schema


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Wherever a tool is named, `*` matches any run of characters.

    Attributes:
        allow: If given, the only tools that may be called.
        forbid: Tools that may not be called.
        max_calls: The most calls in one run, by tool. "*" bounds them all together.
        before: Pairs (A, B): B may run only once A has.
        bounds: By tool and parameter, a JSON Schema that the value must also meet.
        no_flow: Pairs (X, Y): data from X never reaches Y.
        writes_need_plan: The host may call only read-only tools by itself.
    """

    allow: Sequence[str] | None = None
    forbid: Sequence[str] = ()
    max_calls: Mapping[str, int] = field(default_factory=dict)
    before: Sequence[Sequence[str]] = ()
    bounds: Mapping[str, Mapping[str, Mapping[str, Any]]] = field(default_factory=dict)
    no_flow: Sequence[Sequence[str]] = ()
    writes_need_plan: bool = False

    def __post_init__(self) -> None:
        # A rule that is misread guards nothing, so each is checked here.
        for key in ("allow", "forbid"):
            if isinstance(getattr(self, key), str):
                raise ValueError(f"Policy.{key} takes a list of tool names")
        for key in ("before", "no_flow"):
            if any(isinstance(pair, str) or len(pair) != 2 for pair in getattr(self, key)):
                raise ValueError(f'Policy.{key} takes a list of pairs, as [("a", "b")]')
        counts = self.max_calls.values() if isinstance(self.max_calls, Mapping) else [None]
        if not all(isinstance(count, int) and count >= 0 for count in counts):
            raise ValueError('Policy.max_calls takes counts by tool, as {"refund": 1}')
        if not all(isinstance(name, str) for name in self._named()):
            raise ValueError("a policy names its tools with strings")
        if not isinstance(self.writes_need_plan, bool):
            raise ValueError("Policy.writes_need_plan is True or False")
        self.validators  # noqa: B018

    @cached_property
    def validators(self) -> list[tuple[str, str, Any]]:
        """The bounds, as tool, parameter and compiled schema."""
        compiled = []
        for tool, parameters in self.bounds.items():
            for name, schema in parameters.items():
                if not isinstance(schema, Mapping) or not _KEYWORDS.issuperset(schema):
                    raise ValueError(
                        f"the bound on `{name}` of `{tool}` must be a JSON Schema, "
                        'as {"maximum": 100}, with no other keys'
                    )
                # JSON Schema would let "9999" past a maximum, and the tool would then convert it.
                numeric = {"type": "number"} if _NUMERIC & schema.keys() else {}
                compiled.append((tool, name, compile_schema({**numeric, **schema})))
        return compiled

    def permits(self, tool: str) -> bool:
        allowed = self.allow is None or any(matches(tool, name) for name in self.allow)
        return allowed and not any(matches(tool, name) for name in self.forbid)

    def unknown_names(self, tools: Iterable[str]) -> list[str]:
        """A message for each name that matches no tool, which is most likely a typing mistake."""
        tools = list(tools)
        return [
            f"the policy names `{name}`, which is no tool{suggest(name, tools)}"
            for name in dict.fromkeys(self._named())
            if "*" not in name and name not in tools
        ]

    def _named(self) -> list[str]:
        pairs = [name for pair in (*self.before, *self.no_flow) for name in pair]
        return [*(self.allow or ()), *self.forbid, *self.max_calls, *self.bounds, *pairs]


def matches(tool: str, pattern: str) -> bool:
    if "*" not in pattern:
        return tool == pattern
    return fnmatchcase(tool, "*".join(map(glob.escape, pattern.split("*"))))


_NUMERIC = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"})
_KEYWORDS = _NUMERIC | {
    *("type", "enum", "const", "pattern", "minLength", "maxLength", "not", "anyOf", "allOf"),
    *("oneOf", "items", "minItems", "maxItems", "uniqueItems", "properties", "required"),
    "additionalProperties",
}

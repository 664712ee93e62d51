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
    """Rules on which tools may be called, how often, in what order and with what values.

    Wherever a tool is named, `*` matches any run of characters.

    Args:
        allow: If given, the only tools that may be called.
        forbid: Tools that may not be called.
        max_calls: The most calls in one run, by tool. "*" bounds them all together.
        before: Pairs (A, B) of tools, where B may run only after A has run.
        bounds: By tool and parameter, a JSON Schema that the value must also meet.
        no_flow: Pairs (X, Y) of tools, where data from X's result must never reach Y.
        writes_need_plan: Whether the host model may call only read-only tools outside a plan.

    Raises:
        ValueError: A rule is malformed.
    """

    allow: Sequence[str] | None = None
    forbid: Sequence[str] = ()
    max_calls: Mapping[str, int] = field(default_factory=dict)
    before: Sequence[Sequence[str]] = ()
    bounds: Mapping[str, Mapping[str, Mapping[str, Any]]] = field(default_factory=dict)
    no_flow: Sequence[Sequence[str]] = ()
    writes_need_plan: bool = False

    def __post_init__(self) -> None:
        # A malformed rule would silently enforce nothing, so each is validated here.
        for key in ("allow", "forbid"):
            if isinstance(getattr(self, key), str):
                raise ValueError(f"Policy.{key} takes a list of tool names")
        for key in ("before", "no_flow"):
            if any(isinstance(pair, str) or len(pair) != 2 for pair in getattr(self, key)):
                raise ValueError(f'Policy.{key} takes a list of pairs, as [("a", "b")]')
        counts = self.max_calls.values() if isinstance(self.max_calls, Mapping) else [None]
        if not all(isinstance(count, int) and count >= 0 for count in counts):
            raise ValueError('Policy.max_calls takes counts by tool, as {"refund": 1}')
        bounded = self.bounds.values() if isinstance(self.bounds, Mapping) else [None]
        if not all(isinstance(parameters, Mapping) for parameters in bounded):
            raise ValueError(
                "Policy.bounds takes schemas by tool and parameter, "
                'as {"refund": {"amount": {"maximum": 100}}}'
            )
        if not all(isinstance(name, str) for name in self._named()):
            raise ValueError("the tool names in a Policy must be strings")
        if not isinstance(self.writes_need_plan, bool):
            raise ValueError("Policy.writes_need_plan must be True or False")
        self.validators  # noqa: B018

    @cached_property
    def validators(self) -> list[tuple[str, str, Any]]:
        """The compiled `bounds`, as (tool pattern, parameter, validator) triples."""
        compiled = []
        for tool, parameters in self.bounds.items():
            for name, schema in parameters.items():
                if not isinstance(schema, Mapping) or not _KEYWORDS.issuperset(schema):
                    raise ValueError(
                        f"the bound on `{name}` of `{tool}` must be a JSON Schema, "
                        'as {"maximum": 100}, with no other keys'
                    )
                # Numeric keywords ignore strings, so "9999" would pass a maximum, and the tool
                # would then convert it to a number.
                numeric = {"type": "number"} if _NUMERIC & schema.keys() else {}
                compiled.append((tool, name, compile_schema({**numeric, **schema})))
        return compiled

    def permits(self, tool: str) -> bool:
        """Return whether `allow` and `forbid` let the tool with this name be called."""
        allowed = self.allow is None or any(matches(tool, name) for name in self.allow)
        return allowed and not any(matches(tool, name) for name in self.forbid)

    def unknown_names(self, tools: Iterable[str]) -> list[str]:
        """Find the names in the policy that match no tool, which are most likely typos.

        Args:
            tools: The names of the tools that exist.

        Returns:
            A message for each unknown name. Patterns with `*` are not checked.
        """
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
    """Return whether a tool's name matches a pattern, in which only `*` is special."""
    if "*" not in pattern:
        return tool == pattern
    return fnmatchcase(tool, "*".join(map(glob.escape, pattern.split("*"))))


_NUMERIC = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"})
_KEYWORDS = _NUMERIC | {
    *("type", "enum", "const", "pattern", "minLength", "maxLength", "not", "anyOf", "allOf"),
    *("oneOf", "items", "minItems", "maxItems", "uniqueItems", "properties", "required"),
    "additionalProperties",
}

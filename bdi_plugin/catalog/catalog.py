"""The tools that a plan may call."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from bdi_plugin.catalog.sources import read_tool
from bdi_plugin.catalog.tool import Tool
from bdi_plugin.catalog.traits import Traits
from bdi_plugin.plans.steps import ASK, CONTROL, LLM, REPLAN, SUBGOAL


def _control(name: str, required: str | None, returns: Any = None, **more: Any) -> Tool:
    properties = {required: {"type": "string"}, **more} if required else more
    schema = {"type": "object", "properties": properties, "required": [required] * bool(required)}
    return Tool(name, "", schema, returns, Traits(read_only=True))


_CONTROL = {
    tool.name: tool
    for tool in (
        _control(LLM, "prompt", data={}, fields={"type": "array", "items": {"type": "string"}}),
        _control(SUBGOAL, "goal", data={}),
        _control(REPLAN, None, reason={"type": "string"}, data={}),
        _control(ASK, "question"),
    )
}


class Catalog:
    """The tools that a plan may call, by name.

    Args:
        tools: LangChain tools, functions, or schema dicts (OpenAI, Anthropic, Bedrock, MCP).
        declare: By tool name, the arguments of the `declare` decorator, for tools written by
            others. These override a tool's own declarations.

    Raises:
        ValueError: A tool or declaration is malformed, a name is duplicated or reserved, or
            `declare` names an unknown tool.
    """

    def __init__(
        self, tools: Iterable[Any] = (), *, declare: Mapping[str, Mapping[str, Any]] | None = None
    ) -> None:
        if isinstance(tools, str | Mapping):
            raise ValueError(f"a catalog takes a list of tools, not a {type(tools).__name__}")
        self._tools: dict[str, Tool] = {}
        for source in tools:
            tool = read_tool(source, declare or {})
            if tool.name in CONTROL:
                raise ValueError(
                    f"the tool name `{tool.name}` is part of the plan language; rename the tool"
                )
            if tool.name in self._tools:
                raise ValueError(f"two tools are named `{tool.name}`; rename one of them")
            self._tools[tool.name] = tool
        for name in declare or ():
            if name not in self._tools:
                raise ValueError(
                    f"cannot declare `{name}`: no such tool{suggest(name, self._tools)}"
                )

    def __iter__(self) -> Iterator[Tool]:
        return iter(self._tools.values())

    def __len__(self) -> int:
        return len(self._tools)

    def __contains__(self, name: object) -> bool:
        return name in self._tools

    def __getitem__(self, name: str) -> Tool:
        return self._tools[name]

    def __repr__(self) -> str:
        return f"Catalog({list(self._tools)})"

    def get(self, name: str) -> Tool | None:
        """Look up a tool, or one of the plan language's own steps, such as `bdi.llm`.

        Args:
            name: The tool's exact name.

        Returns:
            The tool, or None if there is none of that name.
        """
        return self._tools.get(name) or _CONTROL.get(name)

    def writes(self, name: str) -> bool:
        """Return whether the named tool is a write, which it is unless declared read-only."""
        tool = self.get(name)
        return tool is None or not tool.traits.read_only

    def same_args(self, name: str, first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
        """Compare the arguments of two calls to one tool.

        Args:
            name: The tool's name.
            first: The arguments of one call.
            second: The arguments of the other.

        Returns:
            Whether they are equal once the tool's defaults are filled in.
        """
        tool = self.get(name)
        return tool.completed(first) == tool.completed(second) if tool else first == second

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The tools' names, in the order given."""
        return tuple(self._tools)


def squash(name: str) -> str:
    """Return a name in lower case, without separators."""
    return re.sub(r"[\s_.\-/:]", "", name).casefold()


def respell(name: str, known: Iterable[str]) -> str | None:
    """Return the only known name that differs from `name` just in case or separators, or None."""
    squashed = squash(name)
    same = [other for other in known if squash(other) == squashed]
    return same[0] if len(same) == 1 and squashed else None


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a hint to append to an unknown-name error: the nearest name, the choices, or ""."""
    known = list(known)
    near = respell(name, known) or next(iter(difflib.get_close_matches(name[:80], known, 1)), None)
    if near:
        return f"; did you mean `{near}`?"
    return f"; choose from {', '.join(known)}" if 0 < len(known) <= 20 else ""

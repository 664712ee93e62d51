"""Recognises the tools that steer a LangGraph graph, before they are called."""

from __future__ import annotations

import inspect
import re
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

Steering = Literal["update", "direct", "handoff"]
"""How a tool steers its graph.

"update": it may return a `Command`, which changes the state. "direct": it has `return_direct`, so
its result ends the turn. "handoff": it returns a `Command` that leaves for the parent graph.
"""

_HANDOFF_NAME = re.compile(r"(?:transfer|hand_?off|hand_?over)_(?:back_)?to_")
_CALL_ID = re.compile(r"ToolRuntime|InjectedToolCallId")


def tool_function(tool: BaseTool) -> Any:
    return getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run


def _names_in(function: Any) -> tuple[str, ...]:
    return getattr(getattr(function, "__code__", None), "co_names", ())


def _helpers(function: Any) -> list[Any]:
    """Return the functions that a function's code names."""
    try:
        used = inspect.getclosurevars(function)
    except (TypeError, ValueError):
        return []
    return list(filter(inspect.isfunction, [*used.globals.values(), *used.nonlocals.values()]))


def steering_of(tool: BaseTool) -> Steering | None:
    """Tell how a tool steers, from its signature and the names that its code uses.

    A `Command` that updates the state must hold the reply to its call. So a tool with no return
    type is taken to make one if it is given its call's id.
    """
    function = inspect.unwrap(tool_function(tool))
    names = {name for one in (function, *_helpers(function)) for name in _names_in(one)}
    hints = {name: str(hint) for name, hint in getattr(function, "__annotations__", {}).items()}
    returns = hints.pop("return", "").removesuffix("typing.Any")
    commands = (
        "Command" in names
        or re.search(r"\bCommand\b", returns)
        or (not returns and any(map(_CALL_ID.search, hints.values())))
    )
    leaves = "PARENT" in names or _HANDOFF_NAME.match(tool.name)
    sometimes = "|" in returns or "Union[" in returns
    if "__handoff_destination" in (tool.metadata or {}) or (commands and leaves and not sometimes):
        return "handoff"
    if tool.return_direct:
        return "direct"
    # Deep Agents' subagents return commands that are made to be applied side by side.
    return "update" if commands and "subagent_type" not in hints else None

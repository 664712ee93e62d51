"""Everything that relies on a private part of LangGraph or LangChain.

`tests/agent/test_langgraph_compat.py` has one test for each assumption.
"""

import asyncio
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from langchain_core.messages.tool import ToolOutputMixin
from langgraph.config import get_config
from langgraph.graph import StateGraph
from langgraph.prebuilt.tool_node import ToolInvocationError

__all__ = [
    "MODEL_CALL_COUNTS",
    "TASK_RESULT",
    "ToolInvocationError",
    "ToolOutputMixin",
    "calls_model_directly",
    "checkpointer",
    "current_checkpoint",
    "current_thread",
    "inside_other_middleware",
    "set_output_schema",
    "tool_node_input",
]

MODEL_CALL_COUNTS = ("run_model_call_count", "thread_model_call_count")
"""`ModelCallLimitMiddleware` adds one to these after every pass, even one that called no model."""

TASK_RESULT = "__return__"
"""The channel of the pending write that holds what a finished `@task` returned."""


def checkpointer() -> Any:
    """Return the running graph's checkpointer, or None."""
    return get_config().get("configurable", {}).get("__pregel_checkpointer") or None


def current_thread() -> dict[str, Any] | None:
    """Return the config of the thread and namespace that the running graph is saved under."""
    settings = get_config().get("configurable", {})
    if not (levels := settings.get("checkpoint_map")) or "thread_id" not in settings:
        return None
    # A task is saved under its graph's namespace, which is the first one with this checkpoint id.
    checkpoint = list(levels.values())[-1]
    namespace = next(name for name, other in levels.items() if other == checkpoint)
    return {"configurable": {"thread_id": settings["thread_id"], "checkpoint_ns": namespace}}


def current_checkpoint() -> dict[str, Any] | None:
    """Return the config of the checkpoint that the running task's result is saved under.

    It is None if nothing is saved until the graph exits.
    """
    settings = get_config().get("configurable", {})
    if settings.get("__pregel_durability") == "exit" or (thread := current_thread()) is None:
        return None
    checkpoint = list(settings["checkpoint_map"].values())[-1]
    return {"configurable": {**thread["configurable"], "checkpoint_id": checkpoint}}


def inside_other_middleware() -> bool:
    """Return whether the running `wrap_model_call` was called by another middleware's."""
    frames = [frame for frame, _ in traceback.walk_stack(None)]
    with suppress(RuntimeError):
        # LangSmith's tracing gives each async middleware a task, which its caller's task awaits.
        for wake, _ in getattr(asyncio.current_task(), "_callbacks", None) or ():
            if isinstance(caller := getattr(wake, "__self__", None), asyncio.Task):
                awaited: Any = caller.get_coro()
                while hasattr(awaited, "cr_frame"):
                    frames.append(awaited.cr_frame)
                    awaited = awaited.cr_await
    return any(
        frame.f_code.co_name == "inner_handler"
        and frame.f_globals["__name__"] == "langchain.agents.factory"
        for frame in frames
    )


def calls_model_directly(handler: Callable[[Any], Any]) -> bool:
    """Return whether no other middleware stands between a model call's handler and the model."""
    return getattr(handler, "__name__", "").startswith("_execute_model")


def tool_node_input(tool_call: dict[str, Any], state: Any) -> dict[str, Any]:
    """Return the input with which a `ToolNode` makes one call and injects this state into it."""
    return {"__type": "tool_call_with_context", "tool_call": tool_call, "state": state}


def set_output_schema(builder: StateGraph[Any, Any, Any, Any], schema: Any) -> None:
    """Give a graph that already exists another output schema."""
    builder.output_schema = schema
    builder._add_schema(schema)

"""Lets one agent serve many episodes at once, each in its own world."""

import asyncio
import functools
import inspect
import json
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

from langchain_core.messages import HumanMessage, convert_to_messages
from langchain_core.tools import BaseTool, StructuredTool

from bdi_plugin.extend import as_runnable
from bdi_training.environments.types import Environment, Episode, Task

T = TypeVar("T")

_FUNCTIONS: ContextVar[dict[str, Any]] = ContextVar("bdi_episode_functions")


def task_messages(task: Task) -> list[Any]:
    return [*convert_to_messages(task.history), HumanMessage(task.request)]


def _name(tool: Any) -> str:
    return str(tool.name if isinstance(tool, BaseTool) else tool.__name__)


def _function(tool: Any) -> Any:
    if isinstance(tool, BaseTool):
        return (tool.func or tool.coroutine) if type(tool) is StructuredTool else None
    return tool


def interface(episode: Episode) -> tuple[Any, ...]:
    """Return a key that is equal for episodes with the same tool schemas, which share an agent."""

    def key(tool: Any) -> Any:
        if (function := _function(tool)) is None:
            return id(tool)
        schema = getattr(tool, "args_schema", None)
        fields = (
            json.dumps(schema, default=str)
            if isinstance(schema, dict)
            else tuple(getattr(schema, "model_fields", ()))
        )
        return (
            _name(tool),
            getattr(tool, "description", ""),
            str(inspect.signature(function)),
            fields,
        )

    return tuple(map(key, episode.tools))


def routed_tools(episode: Episode) -> list[BaseTool]:
    """Copy this episode's tools, routing each call to whichever episode is making it."""

    def stand_in(source: Any) -> BaseTool:
        tool, function = as_runnable(source), _function(source)
        if function is None:
            return tool

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            result = _FUNCTIONS.get()[tool.name](*args, **kwargs)
            return asyncio.run(result) if inspect.iscoroutine(result) else result

        return tool.model_copy(update={"func": call, "coroutine": None})

    return [stand_in(source) for source in episode.tools]


def run_episodes(
    environment: Environment, tasks: Iterable[Task], act: Callable[[Task, Episode], T], at_once: int
) -> Iterator[T]:
    """Act on each task in a fresh episode, several at a time so that the planner can batch them."""

    def one(task: Task) -> T:
        episode = environment.start(task)
        _FUNCTIONS.set({_name(tool): _function(tool) for tool in episode.tools})
        return act(task, episode)

    with ThreadPoolExecutor(at_once) as pool:
        yield from pool.map(one, tasks)

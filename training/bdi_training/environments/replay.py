"""An environment made of logs: calls are answered from recorded results."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool

from bdi_plugin import Run
from bdi_plugin.extend import CONTROL, Call, normalized, target_plan
from bdi_training.environments.categories import category_by_tool
from bdi_training.environments.runner import same_calls
from bdi_training.environments.types import Task


def open_tools(names: Iterable[str]) -> list[dict[str, Any]]:
    """Return schemas that accept any arguments, for runs that were imported without a catalog."""
    wanted = (name for name in dict.fromkeys(names) if name not in CONTROL)
    return [{"name": name, "parameters": {"type": "object"}} for name in wanted]


def logged_tool(schema: Mapping[str, Any], result: Callable[[dict[str, Any]], Any]) -> BaseTool:
    """Make a tool with a logged schema, which answers with the `result` for its arguments."""
    read_only = schema.get("bdi", {}).get("read_only", False)
    return StructuredTool(
        name=schema["name"],
        description=schema.get("description", ""),
        args_schema=schema["parameters"],
        func=lambda **args: result(args),
        metadata={"bdi": {"read_only": read_only, "returns": schema.get("returns")}},
    )


class Replay:
    """An environment with a training task for each logged run, which is the task's `data`.

    A task has a reference plan only if its run's id is in `right`.
    """

    def __init__(self, runs: Sequence[Run], right: Iterable[str]) -> None:
        self.runs, self.right = runs, set(right)
        self.known = open_tools(call.tool for run in runs for call in run.steps)

    def tasks(self, split: str) -> list[Task]:
        return [self._task(run) for run in self.runs] if split == "train" else []

    def start(self, task: Task) -> "Rerun":
        return Rerun(task, task.data.tools or self.known)

    def _task(self, run: Run) -> Task:
        reference = target_plan(run) if run.id in self.right else None
        system = [{"role": "system", "content": run.instructions}] if run.instructions else []
        history = [*system, *(message.model_dump() for message in run.history)]
        return Task(run.request, history, category_by_tool(reference), reference, run)


class Rerun:
    """An episode of `Replay`. A call that was not logged fails, since its result is unknown."""

    def __init__(self, task: Task, schemas: Sequence[dict[str, Any]]) -> None:
        self.task, self.recorded = task, [call for call in task.data.steps if call.succeeded]
        self.tools = [logged_tool(one, partial(self._result, one["name"])) for one in schemas]

    def score(self, run: Run) -> float:
        """Score 1 if the plan matches the reference, or if it made exactly the logged calls."""
        if self.task.reference is None or run.plan is None:
            return 0.0
        if same_calls(run.plan, self.task.reference):
            return 1.0
        ran_as_logged = not run.error and self.recorded and self.task.data.correction is None
        return float(bool(ran_as_logged) and _made(run.steps) == _made(self.recorded))

    def _result(self, tool: str, args: dict[str, Any]) -> Any:
        for call in self.recorded:
            if call.same_as(tool, args):
                return call.result
        raise LookupError("the logged run did not make this call")


def _made(calls: Iterable[Call]) -> Counter[str]:
    return Counter(json.dumps([call.tool, normalized(call.args)]) for call in calls)

"""An environment made of conversations: each logged turn is a task, with the history before it."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from bdi_plugin import Catalog, Run
from bdi_plugin.extend import (
    CONTROL,
    Call,
    Conversation,
    Thread,
    messages_of,
    normalized,
    went_through,
)
from bdi_training.environments.replay import logged_tool, open_tools
from bdi_training.environments.types import Task

_PUNCTUATION = re.compile(r"[\W_]+")


def comparable(tool: str, args: Any) -> str:
    """Return a key for comparing calls that ignores letter case and punctuation in values."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list):
            return [plain(item) for item in value]
        return _PUNCTUATION.sub("", value.casefold()) if isinstance(value, str) else value

    return json.dumps([tool, plain(normalized(args))])


def with_undeclared(catalog: Catalog, conversations: Sequence[Conversation]) -> Catalog:
    """Add a tool that takes any arguments for each one that was called and never declared."""
    called = (call.tool for one in conversations for call in one.thread.calls)
    return Catalog([*catalog, *open_tools(name for name in called if name not in catalog)])


class LoggedTurn(NamedTuple):
    """The `data` of a task of `LoggedTurns`."""

    run_id: str
    calls: Sequence[Call]


class LoggedTurns:
    """Has a training task for each of the conversations' `taught` turns."""

    def __init__(self, conversations: Sequence[Conversation], catalog: Catalog) -> None:
        self.turns = [(one.thread, one.taught) for one in conversations]
        self.schemas = [tool.to_dict() for tool in with_undeclared(catalog, conversations)]

    def tasks(self, split: str) -> list[Task]:
        newest = reversed(self.turns) if split == "train" else ()
        return [_task(thread, *turn) for thread, turns in newest for turn in turns.items()]

    def start(self, task: Task) -> "Retake":
        return Retake(task.data, self.schemas)


def _task(thread: Thread, at: int, run_id: str) -> Task:
    before, exchange = Thread(thread.exchanges[:at], thread.instructions), thread.exchanges[at]
    calls = [call for call in exchange.calls if went_through(call) and call.tool not in CONTROL]
    # How far the conversation has come predicts a turn's difficulty, and gives away no answer.
    reached = before.calls[-1].tool if before.calls else ""
    return Task(exchange.request, messages_of(before), reached, data=LoggedTurn(run_id, calls))


class Retake:
    """An episode of `LoggedTurns`. A call that was not logged fails, as its result is unknown."""

    def __init__(self, turn: LoggedTurn, schemas: Sequence[Mapping[str, Any]]) -> None:
        self.missing = [(comparable(call.tool, call.args), call.result) for call in turn.calls]
        self.tools = [logged_tool(one, partial(self._result, one["name"])) for one in schemas]

    def _result(self, tool: str, args: dict[str, Any]) -> Any:
        key = comparable(tool, args)
        if (found := next((pair for pair in self.missing if pair[0] == key), None)) is None:
            raise LookupError("the logged agent did not make this call")
        self.missing.remove(found)
        return found[1]

    def score(self, run: Run) -> float:
        return float(not self.missing and not run.error and all(c.succeeded for c in run.steps))

"""A turn that an adapter plays line by line, with no tool called and no score."""

from collections.abc import Iterable
from typing import Any

from bdi_adapters.stages import first_line, is_repeated
from bdi_plugin.extend import (
    DONE,
    Call,
    Thread,
    Transcript,
    TranscriptFormat,
    UnusableLineError,
    read_line,
    read_thread,
    went_through,
)
from bdi_training.environments.episodes import task_messages
from bdi_training.environments.logged_turns import comparable
from bdi_training.environments.types import Task


class Recollection:
    """The results in some threads, which stand in when the same call is made again."""

    def __init__(self, threads: Iterable[Thread], format: TranscriptFormat) -> None:
        self.format = format
        calls = (call for thread in threads for call in thread.calls if call.tool in format.tools)
        self._calls = {self._key(c.tool, c.args): c for c in calls if went_through(c)}

    def _key(self, tool: str, args: dict[str, Any]) -> str:
        """Leave out the ids, which differ between conversations and which no transcript shows."""
        fields = self.format.tools[tool].arguments.fields
        ids = {name for name, parameter in fields.items() if parameter.identifier}
        return comparable(tool, {name: None if name in ids else args[name] for name in args})

    def like(self, tool: str, args: dict[str, Any]) -> Call | None:
        return self._calls.get(self._key(tool, args))


class ImaginedTurn:
    """It goes on past a call whose result the adapter reads only if such a result is recalled."""

    def __init__(self, task: Task, recollection: Recollection) -> None:
        self.task, self.recollection, self.format = task, recollection, recollection.format
        thread = read_thread(task_messages(task))
        self.transcript = Transcript(thread, self.format, unfinished=True)
        self.calls: list[Call] = []
        self._comparable: list[Call] = []

    def read(self, line: str) -> Call | None:
        """Return the line's call, or None if it is unusable. `done` counts as a tool."""
        if (line := first_line(line)) == DONE:
            return Call(tool=DONE)
        try:
            tool, args = read_line(line, self.transcript.scope, lambda target, _: target.value)
        except UnusableLineError:
            return None
        tools = self.format.tools
        if is_repeated(self._comparable, tool, args, lambda name: not tools[name].read_only):
            return None
        return Call(tool=tool, args=args, step=f"s{len(self.calls) + 1}")

    def advance(self, line: str) -> bool:
        """Add a usable line, and return whether another can follow it."""
        if (call := self.read(line)) is None or call.tool == DONE:
            return False
        if self.format.tools[call.tool].views:
            if (known := self.recollection.like(call.tool, call.args)) is None:
                return False
            # Two calls that recall one result get equal ids, where real ones would differ.
            if any(c.result == known.result and c.args != call.args for c in self.calls):
                self._comparable.clear()
            call = call.but(status="ok", result=known.result)
        self.calls.append(call)
        self._comparable.append(call)
        self.transcript.add_call(call, first_line(line))
        return len(self.calls) < self.format.most_calls

"""The types that a log format returns for one record of a file."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

from bdi_plugin.records.run import Run


class LoggedChat(NamedTuple):
    """A whole conversation, as messages in any layout that `logs.messages` reads."""

    messages: list[Any]
    tools: list[dict[str, Any]]
    thread: str | None = None


class LogFragment(NamedTuple):
    """One span of a trace, or one message of a conversation. The rest may be on any line."""

    kind: Literal["trace", "conversation"]
    whole: str
    """The id of the trace or conversation, if the record gives one."""
    body: Any


LogItem = Run | LoggedChat | LogFragment


class LogFormat(NamedTuple):
    """A kind of record that `bdi import` recognises. Register it in `logs.formats.FORMATS`."""

    name: str
    """The name that the command reports. If empty, it is guessed from the messages."""
    read: Callable[[dict[str, Any]], Iterable[LogItem] | None]
    """The reader. It returns None for another format, and raises `ValueError` for a bad record."""

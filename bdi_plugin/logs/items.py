"""What a log format reads from one record of a file."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

from bdi_plugin.records.run import Run


class LoggedChat(NamedTuple):
    """A whole conversation, as messages in any layout that `logs.messages` reads."""

    messages: list[Any]
    tools: list[dict[str, Any]]
    thread: str | None = None


class Part(NamedTuple):
    """One span of a trace, or one message of a conversation. The others may be anywhere."""

    kind: Literal["trace", "conversation"]
    whole: str
    """The id of the trace or conversation, if the record gives one."""
    body: Any


LogItem = Run | LoggedChat | Part


class LogFormat(NamedTuple):
    """A kind of record that `bdi import` recognises. Register it in `logs.formats.FORMATS`."""

    name: str
    """The name that the command reports. If it is empty, the messages' layout is reported."""
    read: Callable[[dict[str, Any]], Iterable[LogItem] | None]
    """Returns None for a record of another format, and raises `ValueError` for a bad one."""

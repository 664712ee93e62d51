"""The types that a log format returns for one record of a file."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

from bdi_plugin.logs.messages.types import Skipped
from bdi_plugin.records.run import Run


class ModelCall(NamedTuple):
    """What the record of one model call says about it, beside the messages."""

    id: str = ""
    previous: str = ""
    """The id of the response that the request continues without repeating it."""
    usage: tuple[int, int] = (0, 0)
    model: str = ""
    fault: str = ""
    """Why the record has no reply, if the call failed or its reply cannot be read."""


class LoggedChat(NamedTuple):
    """A conversation, as messages in any layout that `logs.messages` reads."""

    messages: list[Any]
    tools: Any = None
    thread: str | None = None
    score: float | None = None
    time: float = 0.0
    call: ModelCall | None = None
    """Set if the record is of one model call, so that a later record may repeat all of it."""


class LogFragment(NamedTuple):
    """One span of a trace, or one message of a conversation. The rest may be on any line."""

    kind: Literal["trace", "conversation"]
    whole: str
    """The id of the trace or conversation, if the record gives one."""
    body: Any
    thread: str | None = None
    score: float | None = None


LogItem = Run | LoggedChat | LogFragment | Skipped
Reader = Callable[[dict[str, Any]], Iterable[LogItem] | None]


class LogFormat(NamedTuple):
    """A kind of record that `bdi import` recognises. Register it in `logs.formats.FORMATS`."""

    name: str
    read: Reader
    """The reader. It returns None for another format, and raises `ValueError` for a bad record."""

"""The one form that every layout of message is read into."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Skipped(NamedTuple):
    """Something in a log that is left out. `bdi import` counts these by `what`."""

    what: str


@dataclass
class LoggedCall:
    """A logged tool call. `args` is None if the arguments could not be parsed."""

    id: str
    name: str
    args: dict[str, Any] | None


@dataclass
class LoggedResult:
    id: str
    name: str
    value: Any
    error: bool = False
    batch: bool = False
    """Whether a list in `value` may hold the results of several parallel calls."""


Part = str | LoggedCall | LoggedResult | Skipped


@dataclass
class LoggedMessage:
    role: str
    """One of "system", "user", "summary", "assistant" and "tool", or "" if it is left out."""
    text: str = ""
    calls: list[LoggedCall] = field(default_factory=list)
    results: list[LoggedResult] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    usage: tuple[int, int] = (0, 0)
    model: str = ""
    id: str | None = None
    time: float = 0.0
    score: float | None = None
    """The score in the record of the model call that made this reply."""

    @property
    def opens_turn(self) -> bool:
        return self.role in ("user", "summary")

    @property
    def is_answer(self) -> bool:
        return self.role == "assistant" and not self.calls

    def add(self, part: Part) -> None:
        if isinstance(part, str):
            # A logger that clips text can cut an emoji in half, which is not valid Unicode.
            part = part if part.isascii() else part.encode(errors="replace").decode()
            self.text = "\n".join(filter(None, [self.text, part]))
        elif isinstance(part, LoggedCall):
            self.calls.append(part)
        elif isinstance(part, LoggedResult):
            self.results.append(part)
        else:
            self.skipped.append(part)

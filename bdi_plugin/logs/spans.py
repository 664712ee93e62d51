"""The common span type that LangSmith runs and OpenTelemetry spans are converted to."""

from datetime import UTC, datetime
from typing import Any, Literal, TypedDict

from bdi_plugin.logs.messages import loaded


class Span(TypedDict, total=False):
    trace: str
    id: str
    kind: Literal["model", "tool", "agent"]
    start: float
    end: float
    messages: list[Any]
    """The input messages of a model or an agent, followed by its output messages."""
    request: str
    answer: str
    tools: Any
    name: str
    call_id: str
    args: dict[str, Any] | None
    result: Any
    has_result: bool
    error: str | None
    thread: str | None
    score: float | None
    usage: list[int]


def timestamp(given: Any) -> float:
    """Convert a datetime, ISO text or an epoch time in s, ms, us or ns to epoch seconds."""
    if isinstance(given, str) and not given.isdigit():
        given = datetime.fromisoformat(given)
    if isinstance(given, datetime):
        return (given if given.tzinfo else given.replace(tzinfo=UTC)).timestamp()
    seconds = float(given or 0)
    while seconds > 1e11:
        seconds /= 1000
    return seconds


def mapping(value: Any) -> dict[str, Any]:
    """Return a dict, decoding it from JSON text if need be. Anything else gives an empty dict."""
    value = loaded(value)
    return value if isinstance(value, dict) else {}


def first_batch(value: Any) -> list[Any]:
    """Return a list of messages, or the first such list if the value is a batch of them."""
    value = value if isinstance(value, list) else []
    nested = (
        value and isinstance(value[0], list) and not (value[0] and isinstance(value[0][0], str))
    )
    return list(value[0] if nested else value)

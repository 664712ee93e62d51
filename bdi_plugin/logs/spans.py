"""The one small shape that LangSmith runs and OpenTelemetry spans are read into."""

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
    """Everything that a model or an agent was given, then what it said."""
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
    if isinstance(given, str) and not given.isdigit():
        given = datetime.fromisoformat(given)
    if isinstance(given, datetime):
        return (given if given.tzinfo else given.replace(tzinfo=UTC)).timestamp()
    seconds = float(given or 0)
    while seconds > 1e11:
        seconds /= 1000
    return seconds


def mapping(value: Any) -> dict[str, Any]:
    value = loaded(value)
    return value if isinstance(value, dict) else {}


def first_batch(value: Any) -> list[Any]:
    value = value if isinstance(value, list) else []
    nested = (
        value and isinstance(value[0], list) and not (value[0] and isinstance(value[0][0], str))
    )
    return list(value[0] if nested else value)

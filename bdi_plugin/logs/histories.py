"""Recognises a history that an application shortened before it sent it to the model again.

Many drop the oldest turns, or an earlier turn's calls. Read as it is, such a history would be a
new conversation, in which those turns needed no tool.
"""

from itertools import pairwise
from typing import Any, NamedTuple

from bdi_plugin.logs.messages.tags import without_thinking
from bdi_plugin.logs.messages.types import LoggedMessage


class Gist(NamedTuple):
    """One turn, without its results."""

    request: str
    answer: str
    calls: list[tuple[str, Any]]


def last_opening(messages: list[LoggedMessage]) -> int:
    """Return the index of the message that opens the last turn, or 0 if there is none."""
    return next((at for at in reversed(range(len(messages))) if messages[at].opens_turn), 0)


def gists(messages: list[LoggedMessage]) -> list[Gist]:
    """Return the gist of each turn that a user's request opens."""
    starts = [at for at, message in enumerate(messages) if message.opens_turn]
    turns = (messages[start:end] for start, end in pairwise([*starts, len(messages)]))
    return [_gist(turn) for turn in turns if turn[0].role == "user"]


def _gist(turn: list[LoggedMessage]) -> Gist:
    answer = next((said.text for said in reversed(turn) if said.is_answer), "")
    calls = [(call.name, call.args) for said in turn for call in said.calls]
    return Gist(turn[0].text.strip(), without_thinking(answer).strip(), calls)


def shortens(history: list[Gist], whole: list[Gist]) -> bool:
    """Return whether a history is the last turns of a conversation, with or without their calls."""
    return len(history) <= len(whole) and all(
        short in (full, full._replace(calls=[]))
        for short, full in zip(reversed(history), reversed(whole), strict=False)
    )

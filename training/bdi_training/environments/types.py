"""The interface of an environment: its tasks, and the episodes that attempt them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from bdi_plugin import Plan, Run


@dataclass(frozen=True)
class Task:
    """A request for the planner to act on in an environment.

    Args:
        request: The user's message.
        history: The messages before the request, in any form that LangChain accepts.
        category: A label by which results are grouped and the curriculum is weighted.
        reference: A right plan, if one is known.
        data: Anything that the environment needs to start or score an episode.
    """

    request: str
    history: Sequence[Any] = ()
    category: str = ""
    reference: Plan | None = None
    data: Any = None


class Episode(Protocol):
    """One attempt at a task, in a world of its own."""

    @property
    def tools(self) -> Sequence[Any]:
        """LangChain tools or functions that act on this episode's world."""

    def score(self, run: Run) -> float:
        """Score a finished attempt.

        Args:
            run: The record of the attempt, with its plan and its calls.

        Returns:
            A score from 0 to 1. Only 1 counts as a success.
        """


class Environment(Protocol):
    """A sandbox. Training and evaluation call its tools, never production ones."""

    def tasks(self, split: str) -> Iterable[Task]:
        """List the tasks of a split.

        Args:
            split: "train", "dev" (which the gate uses) or "test".

        Returns:
            The split's tasks.
        """

    def start(self, task: Task) -> Episode:
        """Begin an attempt at a task.

        Args:
            task: One of this environment's tasks.

        Returns:
            A new episode, which shares no state with any other.
        """

"""What an environment is."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from bdi_plugin import Plan, Run


@dataclass(frozen=True)
class Task:
    """A request to act on. `history` is the earlier messages; `data` is the environment's own."""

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
        """How well the run did, from 0 to 1. Only 1 counts as a success."""


class Environment(Protocol):
    """A sandbox. Training and evaluation call its tools, never production ones."""

    def tasks(self, split: str) -> Iterable[Task]:
        """The tasks of "train", "dev" (the gate's) or "test"."""

    def start(self, task: Task) -> Episode:
        """A fresh episode."""

"""Chooses the tasks of long conversations, where rollouts spend most time on reading history."""

import math
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from bdi_training.environments.episodes import task_messages
from bdi_training.environments.types import Task

LONG_HISTORY = 2
"""Conversations are long if a turn has this many before it, on average."""
_SURVEYED = 1_000
_REVISITED_SHARE, _EASY_SHARE = 0.25, 0.9


def _requests(task: Task) -> list[str]:
    """Return the user's messages, up to the task's own."""
    return [message.text for message in task_messages(task) if message.type == "human"]


def are_long(tasks: Sequence[Task]) -> bool:
    """Whether the tasks, in random order, have two turns of history or more on average."""
    return fmean(len(_requests(task)) - 1 for task in tasks[:_SURVEYED]) >= LONG_HISTORY


def _conversations(tasks: Sequence[Task]) -> Iterator[list[Task]]:
    """Join tasks into conversations. Those that open alike get one of the equal turns each."""
    waiting = defaultdict[tuple[str, ...], list[Task]](list)
    for task in tasks:
        waiting[tuple(_requests(task))].append(task)
    for requests in sorted(waiting, key=len, reverse=True):
        while waiting[requests]:
            turns = (waiting.get(requests[: at + 1]) for at in range(len(requests)))
            yield [equal.pop() for equal in turns if equal]


class Sweep:
    """Takes every task in turn, a conversation at a time, so that the decoder reads that once.

    Most turns of a long conversation are easy, so the few that fail are drawn again, up to
    `revisits` times, until a first attempt succeeds. `state` is updated in place.

    Args:
        tasks: The training tasks.
        revisits: The most times that a task is drawn again before the next pass.
        seed: It decides the order of the conversations.
        state: What a checkpoint keeps: how many tasks were swept and solved, and which to revisit.
    """

    def __init__(
        self, tasks: Sequence[Task], revisits: int, seed: str, state: dict[str, Any]
    ) -> None:
        random.Random(seed).shuffle(conversations := [*_conversations(tasks)])
        self.tasks = [task for conversation in conversations for task in conversation]
        self.revisits, self.state = revisits, state
        for count in ("swept", "tried", "solved"):
            state.setdefault(count, 0)
        # A resumed training may have fewer tasks.
        state["missed"] = {at: n for at, n in state.get("missed", {}).items() if at < len(tasks)}
        self._places = {id(task): at for at, task in enumerate(self.tasks)}

    def draw(self, count: int) -> list[Task]:
        """Return the missed tasks that have waited longest, and then the next of the sweep."""
        places = [*self.state["missed"]][: math.ceil(_REVISITED_SHARE * count)]
        first = self.state["swept"]
        self.state["swept"] += count - len(places)
        places += (at % len(self.tasks) for at in range(first, self.state["swept"]))
        return [self.tasks[at] for at in places]

    @property
    def is_easy(self) -> bool:
        """Whether over nine in ten first attempts have succeeded, which leaves little to learn."""
        return bool(self.state["solved"] > _EASY_SHARE * self.state["tried"])

    def note(self, task: Task, successes: Sequence[bool]) -> None:
        """Count a task's first attempt. Queue it again if one failed and another succeeded."""
        self.state["tried"] += 1
        self.state["solved"] += successes[0]
        at = self._places[id(task)]
        visits = self.state["missed"].pop(at, 0)
        if len({*successes}) > 1 and visits < self.revisits:
            self.state["missed"][at] = visits + 1

"""The support desk as an environment."""

import copy
from collections import Counter
from itertools import islice
from typing import Any

from bdi_plugin import Run
from bdi_plugin.extend import ASK, SEEN, read_thread, resolve
from bdi_training.environments.desk.requests import generate
from bdi_training.environments.desk.world import World
from bdi_training.environments.episodes import task_messages
from bdi_training.environments.types import Task

_SIZES = {"train": 2000, "dev": 40, "test": 200, "unseen": 200}


class SupportDesk:
    """The support desk. Its extra split, "unseen", has phrasings that are never trained on."""

    drifted = False

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed

    def tasks(self, split: str) -> list[Task]:
        return list(islice(generate(split, self.seed, drifted=self.drifted), self.size(split)))

    def size(self, split: str) -> int:
        if split not in _SIZES:
            raise ValueError(f"the support desk has no split {split!r}; it has {', '.join(_SIZES)}")
        return _SIZES[split]

    def start(self, task: Task) -> "Shift":
        return Shift(task)


class DriftedDesk(SupportDesk):
    """The support desk after drift: every split uses the phrasings of the "unseen" split."""

    drifted = True


class Shift:
    """An episode of the support desk: one task, on a fresh copy of its world."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.world: World = copy.deepcopy(task.data)
        self.tools = self.world.tools()

    def score(self, run: Run) -> float:
        """Score 1 if exactly the right changes were made and all that was asked was looked up.

        A further look-up does no harm, unless the request needed no tool at all.
        """
        if self.task.category == "clarifying":
            # An adapter that plans in stages never speaks, so its part is to call nothing.
            silent = not run.steps and any(turn.kind == "stage" for turn in run.turns)
            return float(("?" in run.answer or silent) and not self.world.ledger)
        wanted, asked = self._solved()
        if not wanted.reads and not wanted.ledger:
            asks = run.plan is not None and any(step.tool == ASK for step in run.plan.steps)
            return float(not (self.world.reads or self.world.ledger or run.steps or asks))
        changed = Counter(self.world.ledger) == Counter(wanted.ledger)
        return float(changed and asked <= set(self.world.reads))

    def wrong_changes(self) -> int:
        """How many changes were made that nobody asked for."""
        return (Counter(self.world.ledger) - Counter(self._solved()[0].ledger)).total()

    def _solved(self) -> tuple[World, set[tuple[str, str]]]:
        """Return the world after the reference plan, and the look-ups that no later step uses."""
        world: World = copy.deepcopy(self.task.data)
        results: dict[str, Any] = {SEEN: read_thread(task_messages(self.task)).seen}
        asked = set()
        assert self.task.reference is not None
        for index, step in enumerate(self.task.reference.steps):
            if step.tool == ASK:
                break
            before = len(world.reads)
            results[step.id] = getattr(world, step.tool)(**resolve(step.args, results))
            if not self.task.reference.graph.children[index]:
                asked.update(world.reads[before:])
        return world, asked

"""`Library`, the public interface to the success library."""

import logging
import math
import re
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

from langchain_core.embeddings import Embeddings

from bdi_plugin.home import Location, agent_name
from bdi_plugin.library.embedder import MiniLM, Vectors, unit
from bdi_plugin.library.index_sync import IndexSync
from bdi_plugin.library.summaries import RunSummary, meaning, wording_key
from bdi_plugin.library.templates import filled
from bdi_plugin.plans.plan import Plan
from bdi_plugin.store.entries import LibraryStatus
from bdi_plugin.store.errors import StalledError
from bdi_plugin.store.forks import reset_after_fork
from bdi_plugin.store.store import Store
from bdi_plugin.store.waiting import OPEN_SECONDS, READ_SECONDS, Breaker, Task

log = logging.getLogger(__name__)

CALLED_TOOLS = re.compile(r"^[^=\n]*= \[?([^(\n]*)", re.MULTILINE)
_CANDIDATES = 24
_REPEAT_PENALTY = 0.3
_RECURRING = 3
_PATIENCE_SECONDS = 10.0


@dataclass(frozen=True)
class Example:
    """A past success. Its request and plan hold stand-ins in place of the user's real values."""

    run_id: str
    request: str
    plan: Plan
    similarity: float = 1.0
    _made_up: tuple[str, ...] = field(default=(), repr=False, compare=False)


class _Contents(NamedTuple):
    namespaces: list[str]
    entries: list[tuple[str, RunSummary]]
    motifs: list[tuple[Plan, int]]


class Library:
    """Finds past successes whose requests are similar to a new one, as examples for the planner.

    The library is an in-memory index of the store, and is rebuilt from it.

    Args:
        store: A `Store` or its location. Inside an agent, the default is the agent's own.
        embeddings: Any LangChain `Embeddings`, in place of all-MiniLM-L6-v2.
        admit: "scored" admits only runs scored as right. "completed" also admits unscored runs
            that had no error.
        examples: How many examples go into a prompt.
        reuse: Skip planning when a request differs from a proven one only in its values.
        agent: The agent whose successes it holds. Inside an agent, it is always that agent.
            The default is that of `store`.

    Raises:
        ValueError: `admit` is neither "scored" nor "completed".
    """

    def __init__(
        self,
        store: Store | Location | None = None,
        *,
        embeddings: Embeddings | None = None,
        admit: Literal["scored", "completed"] = "scored",
        examples: int = 3,
        reuse: bool = False,
        agent: str | None = None,
    ) -> None:
        if admit not in ("scored", "completed"):
            raise ValueError(f'admit is "scored" or "completed", not {admit!r}')
        self.admit, self.examples, self.reuse = admit, examples, reuse
        self._embeddings = embeddings or MiniLM()
        least = LibraryStatus.PROVEN if admit == "scored" else LibraryStatus.UNSCORED
        agent = store._agent if agent is None and isinstance(store, Store) else agent
        self._sync = IndexSync(self._embeddings, least, agent_name(agent))
        self._store = store
        self._agent_store: Callable[[], Store] | None = None
        self._opening = Breaker()
        self._after_fork()
        reset_after_fork(self)

    def _after_fork(self) -> None:
        self._starting = threading.Lock()
        self._catching_up: tuple[float, Task[None]] | None = None
        if self._sync.lock.locked():  # A thread of the parent may have left the index half changed.
            self._sync = IndexSync(self._embeddings, self._sync.least, self._sync.agent)

    def _of_agent(self, agent: str) -> "Library":
        """Return this library, or if it is another agent's, one with the same settings."""
        if agent == self._sync.agent:
            return self
        settings: Any = {name: getattr(self, name) for name in ("admit", "examples", "reuse")}
        return Library(self._store, embeddings=self._embeddings, agent=agent, **settings)

    def search(self, request: str, *, namespace: str = "", k: int | None = None) -> list[Example]:
        """Find the past successes that are most similar to a request.

        Args:
            request: The text to search for.
            namespace: The tenant whose successes are searched.
            k: The most results to return. The default is the library's `examples`.

        Returns:
            The examples, best first. One ranks lower if it uses the same tools as one above it.
        """
        self._refresh()
        return self._similar(request, namespace, self.examples if k is None else k)

    def entries(self, *, namespace: str = "") -> list[Example]:
        """List the library's entries. Runs that differ only in their values are one entry.

        Args:
            namespace: The tenant whose entries are listed.

        Returns:
            One example for each entry, oldest first.
        """
        self._refresh()
        return [as_example(shown, 1.0) for shown in self._contents(namespace).entries]

    def motifs(self, *, namespace: str = "") -> list[tuple[Plan, int]]:
        """List the motifs, which are chains of steps that occur in at least three entries.

        Args:
            namespace: The tenant whose motifs are listed.

        Returns:
            Each motif with the number of entries that contain it, commonest first.
        """
        self._refresh()
        return self._contents(namespace).motifs

    def _opened(self, patient: bool) -> Store:
        if isinstance(self._store, Store):
            return self._store
        if self._store is None and self._agent_store is not None:
            while True:
                try:
                    return self._agent_store()
                except StalledError:
                    if not patient:
                        raise
                    time.sleep(READ_SECONDS)
        return self._open() if patient else self._opening.call(self._open, OPEN_SECONDS)

    def _open(self) -> Store:
        if not isinstance(self._store, Store):
            self._store = Store(self._store)
        return self._store

    def _refresh(self, *, patient: bool = True) -> bool:
        """Update the indexes from the store in a thread, and return whether that finished.

        Unless `patient`, stop waiting as soon as the database stalls, and `_PATIENCE_SECONDS`
        after the update began, so that a model download or a backlog does not hold up an agent.
        """
        try:
            store = self._opened(patient)
            revision = store._entries.revision
            wanted = revision() if patient else store._reads.call(revision, READ_SECONDS)
        except StalledError as error:
            log.info("The library is searched as it was last read: %s", error)
            return False
        while self._sync.revision < wanted:
            with self._starting:
                if self._catching_up is None or self._catching_up[1].done:
                    task = Task(partial(self._sync.catch_up, store))
                    self._catching_up = (time.monotonic(), task)
                began, task = self._catching_up
            stall, end = (
                (math.inf, math.inf) if patient else (READ_SECONDS, began + _PATIENCE_SECONDS)
            )
            while time.monotonic() < end and task.wait(stall, counts=not self._sync.embedding):
                pass
            if not task.done:
                return False
            task.result()
        return True

    def _contents(self, namespace: str) -> _Contents:
        """Return what the indexes hold now, without updating them."""
        with self._sync.lock:
            indexes = self._sync.indexes
            namespaces = sorted(name for name, index in indexes.items() if index.entries)
            if (index := indexes.get(namespace)) is None:
                return _Contents(namespaces, [], [])
            entries = [entry.shown for entry in index.entries.values() if entry.shown]
            counted = index.motifs.most_common()
        motifs = [(Plan.parse(text), count) for text, count in counted if count >= _RECURRING]
        return _Contents(namespaces, entries, motifs)

    def _query(self, request: str) -> Vectors:
        return unit(self._embeddings.embed_query(meaning(request)))

    def _similar(
        self,
        request: str,
        namespace: str,
        count: int,
        usable: Callable[[Example], bool] | None = None,
    ) -> list[Example]:
        """Pick `count` usable examples by similarity, penalising tools that were already picked."""
        if (index := self._sync.indexes.get(namespace)) is None or not count:
            return []
        query = self._query(request)
        with self._sync.lock:
            found = index.near(query, max(_CANDIDATES, 2 * count))
            near = [(entry.shown, score) for entry, score in found if entry.shown]
        # A regex finds the tools, because parsing every candidate would be slower than the search.
        tools = {run: set(CALLED_TOOLS.findall(summary.plan)) for (run, summary), _ in near}
        chosen: list[Example] = []

        def worth(candidate: tuple[tuple[str, RunSummary], float]) -> float:
            (run, _), score = candidate
            overlaps = (_overlap(tools[run], tools[other.run_id]) for other in chosen)
            return score - _REPEAT_PENALTY * max(overlaps, default=0.0)

        while near and len(chosen) < count:
            near.remove(best := max(near, key=worth))
            example = as_example(*best)
            if usable is None or usable(example):
                chosen.append(example)
        return chosen

    def _fixers(
        self, request: str, namespace: str, faults: Iterable[tuple[str, str]]
    ) -> list[Example]:
        """Return successes that recovered from these problems, each given as (code, tool)."""
        index = self._sync.indexes.get(namespace)
        faults = [fault for fault in dict.fromkeys(faults) if index and fault[0] in index.by_fix]
        if index is None or not faults:
            return []
        query = self._query(request)
        with self._sync.lock:
            found = [pair for fault in faults for pair in list(index.fixers(query, *fault))[:2]]
            return [as_example(e.shown, score) for e, score in dict(found).items() if e.shown]

    def _motifs_near(self, namespace: str, tools: set[str]) -> list[Plan]:
        """Return the commonest motifs that use any of these tools."""
        with self._sync.lock:
            index = self._sync.indexes.get(namespace)
            counted = index.motifs.most_common(20) if index and tools else []
        plans = (Plan.parse(text) for text, count in counted if count >= _RECURRING)
        return [plan for plan in plans if any(step.tool in tools for step in plan.steps)]

    def _reusable(self, request: str, namespace: str, instructions: str) -> Plan | None:
        """Return a proven plan filled in with this request's values, or None if none is safe."""
        with self._sync.lock:
            index = self._sync.indexes.get(namespace)
            same_wording = (
                index.by_wording.get(wording_key(request, instructions), ()) if index else ()
            )
            templates = [
                entry.shown[1].template for entry in same_wording if entry.shown and entry.proven
            ]
        # Every proven entry with this wording must be reusable, and they must agree on the plan.
        if None in templates:
            return None
        plans = [plan for one in templates if one and (plan := filled(one, request))]
        return plans[0] if len({plan.canonical().to_text() for plan in plans}) == 1 else None


def as_example(shown: tuple[str, RunSummary], similarity: float) -> Example:
    run_id, summary = shown
    return Example(
        run_id, summary.request, Plan.parse(summary.plan), similarity, tuple(summary.made_up)
    )


def _overlap(first: set[str], second: set[str]) -> float:
    return len(first & second) / len(first | second) if first | second else 1.0

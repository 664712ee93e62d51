"""Updates the library's in-memory indexes from the store, whichever process wrote to it."""

import logging
import threading
from collections import defaultdict
from contextlib import suppress
from typing import Any

import numpy as np
from langchain_core.embeddings import Embeddings

from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.library import summaries
from bdi_plugin.library.embedder import Vectors, unit
from bdi_plugin.library.namespace_index import NamespaceIndex
from bdi_plugin.library.summaries import RunSummary, summarize_run
from bdi_plugin.records.run import Run
from bdi_plugin.store.entries import LibraryStatus
from bdi_plugin.store.errors import StoreError
from bdi_plugin.store.store import Store

log = logging.getLogger(__name__)

_PAGE = 500
_PROBE = "Send the monthly report to the finance team."


class IndexSync:
    """Holds one agent's index for each namespace, and applies the store's change feed to them.

    `least` is the lowest status that makes a run an example. Only one thread at a time may call
    `catch_up`. Hold `lock` while reading `indexes`.
    """

    def __init__(self, embeddings: Embeddings, least: LibraryStatus, agent: str) -> None:
        self.embeddings = embeddings
        self.least, self.agent = least, agent
        self.indexes: dict[str, NamespaceIndex] = {}
        self.revision = 0
        self.lock = threading.Lock()
        self.embedding = False
        """Whether `catch_up` is in the embedder, which may be downloading or remote."""
        self._entry_of_run: dict[str, tuple[str, str]] = {}
        self._catalogs: dict[int, tuple[Any, Catalog]] = {}
        self._maker: str | None = None

    def catch_up(self, store: Store) -> None:
        """Apply every change after `revision`, and cache new summaries and vectors in the store."""
        while store._entries.revision() > self.revision:
            maker = self._maker = self._maker or self._cache_key()
            changes = store._entries.since(self.revision, maker, _PAGE)
            if not changes:
                return
            made, cached = self._summaries(store, changes)
            vectors, embedded = self._vectors(changes, made)
            with self.lock:
                self._apply(changes, made, vectors)
                self.revision = changes[-1].revision
            rows = (
                {
                    "run": change.run,
                    "maker": maker,
                    "revision": change.revision,
                    "body": made[change.run].to_json(),
                    "vector": embedded.get(change.run, change.vector),
                }
                for change in changes
                if change.run in made and (change.run not in cached or change.run in embedded)
            )
            with suppress(StoreError):  # The index is up to date even if the cache is not.
                store._entries.cache(rows)

    def _embed(self, texts: list[str]) -> Vectors:
        self.embedding = True
        try:
            return unit(self.embeddings.embed_documents(texts))
        finally:
            self.embedding = False

    def _cache_key(self) -> str:
        """Identify the embedder by name and by a probe's vector, so no two share cached vectors."""
        probe = self._embed([_PROBE])[0]
        signs = "".join(str(int(value > 0)) for value in probe[:32])
        model = getattr(self.embeddings, "model", None) or getattr(
            self.embeddings, "model_name", ""
        )
        name = model if isinstance(model, str) else ""
        return f"{summaries.VERSION}/{type(self.embeddings).__name__}/{name}/{len(probe)}/{signs}"

    def _summaries(
        self, store: Store, changes: list[Any]
    ) -> tuple[dict[str, RunSummary], set[str]]:
        """Return the summaries by run id, and the ids of those read from the store's cache."""
        wanted = [
            c for c in changes if c.standing >= self.least or c.standing == LibraryStatus.REFUTED
        ]
        stored = ((c.run, RunSummary.from_json(c.body)) for c in wanted if c.body is not None)
        made = {run: summary for run, summary in stored if not summary.outdated}
        cached = set(made)
        with store._database.read() as connection:
            runs = store._runs.fetch(connection, [c.run for c in wanted if c.run not in cached])
        made = {run: summary for run, summary in made.items() if summary.agent == self.agent}
        for run in (run for run in runs if run.agent == self.agent):
            try:
                if summary := summarize_run(run, self._catalog(run)):
                    made[run.id] = summary
            except Exception as error:
                log.warning("Run %s is left out of the library: %s", run.id, error)
        return made, cached

    def _catalog(self, run: Run) -> Catalog:
        if id(run.tools) not in self._catalogs:
            if len(self._catalogs) > 64:
                self._catalogs.clear()
            self._catalogs[id(run.tools)] = (run.tools, Catalog(run.tools))
        return self._catalogs[id(run.tools)][1]

    def _vectors(
        self, changes: list[Any], made: dict[str, RunSummary]
    ) -> tuple[dict[tuple[str, str], bytes], dict[str, bytes]]:
        """Return new entries' vectors by (namespace, key), and those just embedded by run id."""
        vectors: dict[tuple[str, str], bytes] = {}
        missing: dict[tuple[str, str], str] = {}
        for change in changes:
            if (summary := made.get(change.run)) is None or change.standing < self.least:
                continue
            index, place = self.indexes.get(summary.namespace), (summary.namespace, summary.key)
            if index and (entry := index.entries.get(summary.key)) and entry.row is not None:
                continue
            if change.vector is not None:
                vectors[place] = change.vector
            missing.setdefault(place, change.run)
        missing = {place: run for place, run in missing.items() if place not in vectors}
        texts = [made[run].meaning for run in missing.values()]
        fresh = [v.tobytes() for v in self._embed(texts)] if texts else []
        vectors |= zip(missing, fresh, strict=True)
        return vectors, dict(zip(missing.values(), fresh, strict=True))

    def _apply(
        self, changes: list[Any], made: dict[str, RunSummary], vectors: dict[tuple[str, str], bytes]
    ) -> None:
        for change in changes:
            if old := self._entry_of_run.pop(change.run, None):
                self.indexes[old[0]].remove(change.run, old[1])
            if summary := made.get(change.run):
                if summary.namespace not in self.indexes:
                    self.indexes[summary.namespace] = NamespaceIndex(self.least)
                self.indexes[summary.namespace].put(
                    change.run, LibraryStatus(change.standing), summary
                )
                self._entry_of_run[change.run] = (summary.namespace, summary.key)
        by_namespace: dict[str, dict[str, bytes]] = defaultdict(dict)
        for (namespace, key), vector in vectors.items():
            by_namespace[namespace][key] = vector
        for namespace, new in by_namespace.items():
            block = np.frombuffer(b"".join(new.values()), dtype=np.float32).reshape(len(new), -1)
            self.indexes[namespace].place(new, block)

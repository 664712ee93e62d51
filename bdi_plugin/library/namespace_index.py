"""The in-memory index of one namespace's library entries."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from bdi_plugin.library.embedder import Vectors
from bdi_plugin.library.summaries import RunSummary
from bdi_plugin.library.vector_index import VectorIndex
from bdi_plugin.store.entries import LibraryStatus

_FIXES_KEPT = 200


@dataclass(eq=False)
class Entry:
    """A group of runs that differ only in their values. The latest judged one sets its status."""

    runs: dict[str, tuple[LibraryStatus, RunSummary]] = field(default_factory=dict)
    shown: tuple[str, RunSummary] | None = None
    """The id and summary of the run shown as the example, or None while the entry is evicted."""
    proven: bool = False
    row: int | None = None


class NamespaceIndex:
    """Looks up one namespace's entries by vector, by wording, or by the problems they fixed.

    The vector index only grows: an evicted entry keeps its row, and searches skip it.
    """

    def __init__(self, least: LibraryStatus) -> None:
        self.least = least
        self.entries: dict[str, Entry] = defaultdict(Entry)
        self.motifs: Counter[str] = Counter()
        self.by_wording: dict[str, dict[Entry, None]] = defaultdict(dict)
        self.by_fix: dict[str, dict[Entry, None]] = defaultdict(dict)
        self.nearest: VectorIndex | None = None
        self.rows: list[Entry] = []

    def put(self, run_id: str, status: LibraryStatus, summary: RunSummary) -> None:
        """Add a run to its entry. A corrected run also refutes the entry of its original plan."""
        if summary.refutes:
            self.put(
                run_id, LibraryStatus.REFUTED, summary._replace(key=summary.refutes, refutes="")
            )
        entry = self.entries[summary.key]
        entry.runs[run_id] = (status, summary)
        self.by_wording[summary.wording][entry] = None
        for code, _ in summary.fixed:
            fixes = self.by_fix[code]
            fixes[entry] = None
            if len(fixes) > _FIXES_KEPT:
                del fixes[next(iter(fixes))]
        self._update_shown(entry)

    def remove(self, run_id: str, key: str) -> None:
        entry = self.entries[key]
        if (held := entry.runs.pop(run_id, None)) and held[1].refutes:
            self.remove(run_id, held[1].refutes)
        self._update_shown(entry)

    def _update_shown(self, entry: Entry) -> None:
        """Choose which of an entry's runs is shown, if any, and update the motif counts."""
        if entry.shown:
            self.motifs.subtract(entry.shown[1].motifs)
        latest = ((run, *held) for run, held in reversed(entry.runs.items()))
        judged = next((one for one in latest if one[1] != LibraryStatus.UNSCORED), None)
        if judged is None and entry.runs:
            run = next(reversed(entry.runs))
            judged = (run, *entry.runs[run])
        entry.shown = (judged[0], judged[2]) if judged and judged[1] >= self.least else None
        entry.proven = judged is not None and judged[1] == LibraryStatus.PROVEN
        if entry.shown:
            self.motifs.update(entry.shown[1].motifs)

    def place(self, keys: Iterable[str], vectors: Vectors) -> None:
        """Add the vectors of the entries with these keys to the vector index."""
        self.nearest = self.nearest or VectorIndex(vectors.shape[1])
        for key in keys:
            self.entries[key].row = len(self.rows)
            self.rows.append(self.entries[key])
        self.nearest.add(vectors)

    def near(self, query: Vectors, count: int) -> list[tuple[Entry, float]]:
        """Return the `count` nearest entries that are not evicted, with their similarities."""
        wanted = count
        while self.nearest:
            found = [(self.rows[row], score) for row, score in self.nearest.search(query, wanted)]
            live = [pair for pair in found if pair[0].shown]
            if len(live) >= count or wanted >= len(self.nearest):
                return live[:count]
            wanted *= 4
        return []

    def fixers(self, query: Vectors, code: str, tool: str) -> Iterator[tuple[Entry, float]]:
        """Yield entries that fixed a problem with this code: same tool first, then nearest."""
        entries = [e for e in self.by_fix.get(code, ()) if e.shown and e.row is not None]
        if entries and self.nearest:
            scores = np.einsum(
                "ij,j->i", self.nearest.vectors([e.row for e in entries]), query
            ).tolist()
            same = [any([code, tool] in s.fixed for _, s in e.runs.values()) for e in entries]
            for at in sorted(range(len(entries)), key=lambda at: (not same[at], -scores[at])):
                yield entries[at], scores[at]

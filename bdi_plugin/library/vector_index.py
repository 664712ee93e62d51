"""Nearest neighbours with FAISS."""

from typing import Any

import faiss
import numpy as np

from bdi_plugin.library.embedder import Vectors

_EXACT_UP_TO = 10_000
_TRAINING_SAMPLE = 4_000
_SHORTLIST = 1_000


class VectorIndex:
    """A cosine-similarity index over unit vectors.

    Search is exact up to `_EXACT_UP_TO` vectors. Past that, 4-bit product quantisation picks a
    shortlist, which is ranked exactly. Unlike a graph index, the quantised codes are quick to
    build, so a process can rebuild them when it starts.
    """

    def __init__(self, dimensions: int) -> None:
        self._exact: Any = faiss.IndexFlatIP(dimensions)
        self._codes: Any = None

    def __len__(self) -> int:
        return int(self._exact.ntotal)

    def add(self, vectors: Vectors) -> None:
        self._exact.add(vectors)
        if self._codes is not None:
            self._codes.add(vectors)
        elif len(self) > _EXACT_UP_TO and self._exact.d % 2 == 0:
            everything = self._exact.reconstruct_n(0, len(self))
            codes: Any = faiss.IndexPQFastScan(
                self._exact.d, self._exact.d // 2, 4, faiss.METRIC_L2
            )
            codes.pq.cp.niter = 5
            codes.train(everything[:: len(self) // _TRAINING_SAMPLE])
            codes.add(everything)
            self._codes = codes

    def vectors(self, rows: Any) -> Vectors:
        found: Vectors = self._exact.reconstruct_batch(np.asarray(rows, dtype=np.int64))
        return found

    def search(self, query: Vectors, count: int) -> list[tuple[int, float]]:
        """Return the nearest rows with their cosine similarities, best first."""
        count = min(count, len(self))
        if self._codes is None:
            scores, rows = self._exact.search(query[None], count)
            return list(zip(rows[0].tolist(), scores[0].tolist(), strict=True))
        rows = self._codes.search(query[None], max(_SHORTLIST, count))[1][0]
        rows = rows[rows >= 0]
        scores = np.einsum("ij,j->i", self.vectors(rows), query)
        best = np.argsort(-scores)[:count]
        return list(zip(rows[best].tolist(), scores[best].tolist(), strict=True))

"""Times library search among 100,000 real embeddings, and its recall, against exact search.

The requests are two clauses each, drawn from the sentences of NesTools and BFCL.
"""

import random
import re
import statistics
import tempfile
from functools import partial

import faiss
import numpy as np
from huggingface_hub import cached_assets_path
from langchain_core.embeddings import Embeddings

from bdi_plugin import Library, Store
from bdi_plugin.library.embedder import MiniLM, Vectors, unit
from bdi_plugin.library.namespace_index import NamespaceIndex
from bdi_plugin.library.summaries import RunSummary
from bdi_plugin.library.templates import text_hash
from bdi_plugin.store.entries import LibraryStatus
from benchmarks.harness import data_set, report, timed
from tests.shop import PLAN

SIZE, QUERIES = 100_000, 300


class Given(Embeddings):
    """Returns the vector that it was last given, so that embedding is left out of the time."""

    vector: list[float]

    def embed_query(self, text: str) -> list[float]:
        return self.vector

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return [self.vector for _ in texts]


def requests() -> list[str]:
    rows, rng = data_set("nestools") + data_set("bfcl"), random.Random(0)
    clauses = {part for row in rows for part in re.split(r"[.?!,] ", row["request"])}
    short = sorted(clause for clause in clauses if 15 < len(clause) < 50)
    made = (" and ".join(rng.sample(short, 2)) for _ in range(2 * SIZE))
    return list(dict.fromkeys(made))[: SIZE + QUERIES]


def embedded(texts: list[str]) -> Vectors:
    """Embed the texts. That takes minutes, so the vectors are cached on disk."""
    saved = cached_assets_path("bdi-plugin") / f"{text_hash(str(texts))}.npy"
    if not saved.exists():
        blocks = (texts[at : at + 5000] for at in range(0, len(texts), 5000))
        np.save(saved, np.concatenate([unit(MiniLM().embed_documents(block)) for block in blocks]))
    return np.load(saved)


def measure(folder: str) -> None:
    vectors = embedded(texts := requests())
    library, index = (
        Library(Store(folder), embeddings=(given := Given())),
        NamespaceIndex(LibraryStatus.PROVEN),
    )
    library._sync.indexes[""] = index
    for n, text in enumerate(texts[:SIZE]):
        index.put(
            str(n),
            LibraryStatus.PROVEN,
            RunSummary("", str(n), text, PLAN, text, [], [], [], text, None),
        )
    for at in range(0, SIZE, 500):
        index.place(map(str, range(at, at + 500)), vectors[at : at + 500])
    exact = faiss.IndexFlatIP(vectors.shape[1])
    exact.add(vectors[:SIZE])
    ours, theirs, hits = [], [], 0
    for query in vectors[SIZE:]:
        given.vector = query.tolist()
        took, found = timed(partial(library.search, "", k=5))
        ours.append(took)
        took, (_, rows) = timed(partial(exact.search, query[None], 5))
        theirs.append(took)
        hits += len({int(example.run_id) for example in found} & set(rows[0]))
    report(
        f"{SIZE:,} entries",
        search_ms=statistics.median(ours),
        exact_ms=statistics.median(theirs),
        recall_at_5=hits / (5 * QUERIES),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        measure(home)

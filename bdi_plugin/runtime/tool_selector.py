"""Chooses which tools of a large catalog to show the planner. Any of them may still be called."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence

from langchain_core.embeddings import Embeddings

from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.catalog.tool import Tool
from bdi_plugin.library.embedder import Vectors, unit

# The score bonus for a tool that is one, two or three look-ups away from a top-ranked tool.
_LOOK_UP_BONUS = (0.4, 0.3, 0.2)
_UNSPACED = r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+"


def _words(text: str) -> set[str]:
    """Return a text's words. In scripts that do not space words, each pair of characters is one."""
    runs = re.findall(_UNSPACED, text)
    spaced = re.findall(r"[A-Z]?[a-z]+|[^\W_]+", re.sub(_UNSPACED, " ", text))
    pairs = {run[at : at + 2] for run in runs for at in range(max(len(run) - 1, 1))}
    return pairs | {word.lower().removesuffix("s") for word in spaced}


class ToolSelector:
    """Ranks tools by IDF-weighted word overlap with a request, plus embedding similarity if any."""

    def __init__(self, catalog: Catalog) -> None:
        self.tools = list(catalog)
        self.texts = [f"{re.sub('[_.-]', ' ', t.name)}. {t.description}" for t in self.tools]
        self.words = [_words(text) for text in self.texts]
        self.gives = [_words(" ".join([t.name, *t.gives.fields])) - {"id"} for t in self.tools]
        counts = Counter(word for words in self.words for word in words)
        self.rarity = {word: math.log(len(self.tools) / count) for word, count in counts.items()}
        self._vectors: Vectors | None = None

    def similarities(self, request: str, embeddings: Embeddings) -> list[float]:
        """Return how similar each tool is to a request. This can wait for a model's download."""
        if self._vectors is None:
            self._vectors = unit(embeddings.embed_documents(self.texts))
        return list(self._vectors @ unit(embeddings.embed_query(request)))

    def choose(
        self,
        request: str,
        count: int,
        known_useful: Collection[str],
        among: Collection[Tool],
        similarities: Sequence[float] | None = None,
    ) -> list[Tool]:
        """Return the best `count` tools of `among` in catalog order, favouring `known_useful`."""
        names = {tool.name for tool in among}
        allowed = [at for at, tool in enumerate(self.tools) if tool.name in names]
        asked = _words(request)
        shared = [sum(self.rarity[word] for word in words & asked) for words in self.words]
        best = max(shared) or 1.0
        scores = [
            0.5 * overlap / best + near + 10 * (tool.name in known_useful)
            for tool, overlap, near in zip(
                self.tools, shared, similarities or [0.0] * len(shared), strict=True
            )
        ]
        # A request rarely names the look-ups that its actions need; their parameters do.
        top = sorted(allowed, key=lambda at: -scores[at])[: max(count // 8, 1)]
        reached = set(top)
        for bonus in _LOOK_UP_BONUS:
            needed = _words(" ".join(n for at in top for n in self.tools[at].takes.required))
            helpers = [at for at in allowed if at not in reached and needed & self.gives[at]]
            top = sorted(helpers, key=lambda at: -scores[at])[: max(count // 4, 1)]
            reached.update(top)
            for at in top:
                scores[at] += bonus
        chosen = sorted(allowed, key=lambda at: -scores[at])[:count]
        return [self.tools[at] for at in sorted(chosen)]

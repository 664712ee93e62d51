"""Chooses which tools of a large catalog to show the planner. Any of them may still be called."""

import logging
import math
import re
from collections import Counter
from collections.abc import Collection
from functools import cached_property

from langchain_core.embeddings import Embeddings

from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.catalog.tool import Tool
from bdi_plugin.library.embedder import Vectors, unit

log = logging.getLogger(__name__)

# The score bonus for a tool that is one, two or three look-ups away from a top-ranked tool.
_LOOK_UP_BONUS = (0.4, 0.3, 0.2)


def _words(text: str) -> set[str]:
    return {word.lower().removesuffix("s") for word in re.findall(r"[A-Z]?[a-z]+|[^\W_]+", text)}


class ToolSelector:
    """Ranks tools by IDF-weighted word overlap with a request, plus embedding similarity if any."""

    def __init__(self, catalog: Catalog, embeddings: Embeddings | None) -> None:
        self.tools = list(catalog)
        self.texts = [f"{re.sub('[_.-]', ' ', t.name)}. {t.description}" for t in self.tools]
        self.words = [_words(text) for text in self.texts]
        self.gives = [_words(" ".join([t.name, *t.gives.fields])) - {"id"} for t in self.tools]
        counts = Counter(word for words in self.words for word in words)
        self.rarity = {word: math.log(len(self.tools) / count) for word, count in counts.items()}
        self.embeddings = embeddings

    @cached_property
    def _vectors(self) -> Vectors:
        assert self.embeddings is not None
        return unit(self.embeddings.embed_documents(self.texts))

    def choose(
        self, request: str, count: int, known_useful: Collection[str], among: Collection[Tool]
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
                self.tools, shared, self._similarities(request), strict=True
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

    def _similarities(self, request: str) -> list[float]:
        if self.embeddings is not None:
            try:
                return list(self._vectors @ unit(self.embeddings.embed_query(request)))
            except Exception as error:
                log.warning("Embedding failed, so tools are selected by words alone: %s", error)
                self.embeddings = None
        return [0.0] * len(self.tools)

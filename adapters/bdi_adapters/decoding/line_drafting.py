"""Drafts the rest of a transcript's line for speculative decoding."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from itertools import pairwise

from bdi_adapters.decoding.generation import Generation

_MOST_CONTEXTS, _MOST_TOKENS = 100_000, 24
_COPY_PROBABILITY = 0.6


class LineDrafter:
    """Drafts from an n-gram model of the tenant's past lines, or copies from the transcript."""

    def __init__(self, line_ends: frozenset[int]) -> None:
        self.line_ends = line_ends
        self.following: dict[Hashable, Counter[int]] = defaultdict(Counter)

    def learn(self, done: Generation) -> None:
        if len(self.following) > _MOST_CONTEXTS:
            self.following.clear()
        heads = self._heads(done.prompt)
        for at, token in enumerate(done.tokens):
            for context in _contexts(done.namespace, heads, done.tokens[:at]):
                self.following[context][token] += 1

    def draft(self, sequence: Generation, least: float) -> list[int]:
        """Draft the next tokens, while their estimated joint probability is at least `least`."""
        line, heads, probability = sequence.tokens[:], self._heads(sequence.prompt), 1.0
        cursor = sequence.cursor and sequence.cursor.fork()
        while len(line) < len(sequence.tokens) + _MOST_TOKENS:
            if forced := cursor and cursor.forced():
                token = forced[0]
            else:
                options = self._options(sequence, heads, line)
                allowed = (pair for pair in options if not cursor or cursor.allows(pair[0]))
                token, share = max(allowed, key=lambda pair: pair[1], default=(0, 0.0))
                if (probability := probability * share) < least:
                    break
            line.append(token)
            if token in self.line_ends:
                break
            if cursor:
                cursor.take(token)
        return line[len(sequence.tokens) :]

    def _options(
        self, sequence: Generation, heads: tuple[int, ...], line: list[int]
    ) -> Iterator[tuple[int, float]]:
        """Yield the tokens that may come next, each with a rough probability."""
        contexts = _contexts(sequence.namespace, heads, line)
        seen = next((self.following[c] for c in contexts if c in self.following), Counter())
        # Tokens from the last message or view are the likeliest values.
        recent = set(sequence.prompt[-64:])
        weights = {token: n * (4 if token in recent and line else 1) for token, n in seen.items()}
        total = sum(weights.values()) + 0.5
        for token in sorted(weights, key=weights.__getitem__, reverse=True)[:4]:
            yield token, weights[token] / total
        prompt = sequence.prompt
        places = (at for at in range(len(prompt) - 2, -1, -1) if [prompt[at]] == line[-1:])
        if (place := next(places, None)) is not None:
            yield prompt[place + 1], _COPY_PROBABILITY / (1 + seen.total() ** 0.5)

    def _heads(self, prompt: list[int]) -> tuple[int, ...]:
        """Return the first tokens of the last three lines, which locate this line in its turn."""
        pairs = pairwise(prompt)
        return tuple([token for before, token in pairs if before in self.line_ends][-3:])


def _contexts(namespace: str, heads: tuple[int, ...], line: list[int]) -> list[Hashable]:
    """Return the n-gram contexts of the next token, the most specific first."""
    return [
        (namespace, heads, *line),
        (namespace, heads[-1:], *line),
        *((namespace, size, *line[-size:]) for size in (4, 2, 1) if line),
    ]

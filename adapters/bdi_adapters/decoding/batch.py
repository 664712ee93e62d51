"""Decodes many sequences together. They join and leave between steps."""

from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Literal

import torch

from bdi_adapters.decoding.attention import Cache, Pass, Span

_PREFILL_TOKENS = 512


@dataclass(eq=False)
class Sequence:
    """A prompt, and what has been written after it so far."""

    prompt: list[int]
    max_tokens: int
    temperature: float = 0.0
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    finish: Literal["stop", "length"] | None = None
    shared: int = 0
    cached: int = 0

    def unread(self) -> list[int]:
        """The tokens that the model has yet to see."""
        return (self.prompt + self.tokens)[self.shared + self.cached :]


class Batch:
    """Sequence `i` of `active` owns row `i` of the cache. Not thread-safe."""

    def __init__(self, model: Any, stop_tokens: frozenset[int]) -> None:
        self.model = model
        self.stop_tokens = stop_tokens
        self.cache = Cache()
        self.active: list[Sequence] = []

    @torch.inference_mode()
    def add(self, sequences: list[Sequence]) -> None:
        """Read each prompt, up to its last token."""
        if not self.active:
            self._share(sequences[0].prompt[:-1])
        first, spans = len(self.active), []
        for sequence in sequences:
            sequence.shared = _common(self.cache.prefix, sequence.prompt[:-1])
            spans.append(Span(sequence.shared, 0, sequence.unread()[:-1]))
            sequence.cached = len(spans[-1].tokens)
            self.active.append(sequence)
            if sum(len(span.tokens) for span in spans) >= _PREFILL_TOKENS:
                self._forward(first, spans)
                first, spans = len(self.active), []
        self._forward(first, spans)

    def _share(self, tokens: list[int]) -> None:
        """Keep this prompt as the prefix: the next ones very likely begin the same way."""
        kept = _common(self.cache.prefix, tokens)
        for start in range(kept, len(tokens), _PREFILL_TOKENS):
            self._forward(0, [Span(kept, start - kept, tokens[start : start + _PREFILL_TOKENS])])
        if kept < len(tokens):
            self.cache.share(tokens, kept)

    @torch.inference_mode()
    def step(self) -> list[Sequence]:
        """Write one more token of each sequence, and return those that have finished."""
        spans = [Span(s.shared, s.cached, s.unread()) for s in self.active]
        ends = [end - 1 for end in accumulate(len(span.tokens) for span in spans)]
        logprobs = self._forward(0, spans, ends).float().log_softmax(1)
        chosen = logprobs.argmax(1).tolist()
        for row, (sequence, span) in enumerate(zip(self.active, spans, strict=True)):
            token = chosen[row]
            if sequence.temperature:
                token = int((logprobs[row] / sequence.temperature).softmax(0).multinomial(1))
            sequence.cached += len(span.tokens)
            sequence.tokens.append(token)
            sequence.logprobs.append(float(logprobs[row, token]))
            if token in self.stop_tokens:
                sequence.finish = "stop"
            elif len(sequence.tokens) >= sequence.max_tokens:
                sequence.finish = "length"
        return self._release()

    def _release(self) -> list[Sequence]:
        finished = []
        for row in reversed(range(len(self.active))):
            if self.active[row].finish:
                finished.append(self.active[row])
                last = self.active.pop()
                if row < len(self.active):
                    self.cache.copy(len(self.active), row, last.cached)
                    self.active[row] = last
        if not self.active:
            self.cache.own.clear()
        return finished

    def _forward(self, first_row: int, spans: list[Span], keep: list[int] | None = None) -> Any:
        """The logits at the flat positions in `keep`."""
        if not any(span.tokens for span in spans):
            return None
        ragged = Pass(self.cache, first_row, spans, self.model.device)
        given = {"input_ids": ragged.tokens, "position_ids": ragged.positions, "ragged": ragged}
        if keep is None:
            return self.model.base_model(**given, use_cache=False)
        wanted = torch.tensor(keep, device=self.model.device)
        return self.model(**given, use_cache=False, logits_to_keep=wanted).logits[0]


def _common(first: list[int], second: list[int]) -> int:
    differing = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))

"""Decodes many sequences together. They join and leave between steps."""

from collections.abc import Callable
from typing import Any

import torch

from bdi_adapters.decoding.attention import Cache, Pass, Span
from bdi_adapters.decoding.sequence import Sequence
from bdi_adapters.tokens import common_length
from bdi_plugin.errors import BDIError

_PREFILL_TOKENS = 512
_SHORT_PROMPT = 128


class Batch:
    """Sequence `i` of `active` owns row `i` of the cache. Not thread-safe."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.cache = Cache()
        self.active: list[Sequence] = []

    @torch.inference_mode()
    def add(self, sequences: list[Sequence]) -> None:
        """Read each distinct prompt once, up to its last token."""
        opening, idle = sequences[0].prompt[:-1], not self.active
        known = common_length(self.cache.prefix, opening)
        if idle and (not known or len(opening) - known > _SHORT_PROMPT):
            self._share(opening)
        for sequence in sequences:
            sequence.shared = common_length(self.cache.prefix, sequence.prompt[:-1])
            sequence.skip_forced()
        if idle and len(sequences) == 1:
            # What is left of its prompt is read in the same pass as its first draft.
            self.active += sequences
            return
        rows = {tuple(sequence.prompt): row for row, sequence in enumerate(self.active)}
        first, spans, twins = len(self.active), list[Span](), []
        for sequence in sequences:
            sequence.cached = len(sequence.prompt) - 1 - sequence.shared
            if rows.setdefault(tuple(sequence.prompt), len(self.active)) < len(self.active):
                twins.append(sequence)
                continue
            spans.append(Span(sequence.shared, 0, sequence.prompt[sequence.shared : -1]))
            self.active.append(sequence)
            if sum(len(span.tokens) for span in spans) >= _PREFILL_TOKENS:
                self._forward(first, spans)
                first, spans = len(self.active), []
        self._forward(first, spans)
        for sequence in twins:
            self.cache.copy(rows[tuple(sequence.prompt)], len(self.active), sequence.cached)
            self.active.append(sequence)

    def _share(self, tokens: list[int]) -> None:
        """Keep this prompt as the prefix: the next ones very likely begin the same way."""
        kept = common_length(self.cache.prefix, tokens)
        for start in range(kept, len(tokens), _PREFILL_TOKENS):
            self._forward(0, [Span(kept, start - kept, tokens[start : start + _PREFILL_TOKENS])])
        if kept < len(tokens):
            self.cache.share(tokens, kept)

    @torch.inference_mode()
    def step(self, guess: Callable[[Sequence], list[int]]) -> list[Sequence]:
        """Take each sequence at least one token further, and return those that have finished."""
        spans, drafts, keep, start = [], [], [], 0
        for sequence in self.active:
            try:
                draft, choices = sequence.fitted([] if sequence.finish else guess(sequence))
            except BDIError:
                draft, choices = sequence.fitted([])
            unread = sequence.unread()
            spans.append(Span(sequence.shared, sequence.cached, unread + draft))
            drafts.append((draft, choices))
            keep += [start + len(unread) - 1 + at for at in choices]
            start += len(unread) + len(draft)
            sequence.cached += len(unread)
        logits = self._forward(0, spans, keep).split([len(choices) for _, choices in drafts])
        for row, (sequence, rows) in enumerate(zip(self.active[:], logits, strict=True)):
            parted: list[Sequence] = []
            try:
                if not sequence.finish:
                    sequence.advance(rows, *drafts[row], parted)
            except BDIError as error:  # One caller's grammar must not fail the others.
                sequence.finish, sequence.error = "stop", error
            for twin in parted:
                self.cache.copy(row, len(self.active), twin.cached)
                self.active.append(twin)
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

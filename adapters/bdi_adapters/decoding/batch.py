"""Continuous batching: sequences are decoded together, and join and leave between steps."""

from collections.abc import Callable
from typing import Any

import torch

from bdi_adapters.decoding.attention import Cache, Pass, SequenceSpan
from bdi_adapters.decoding.generation import Generation
from bdi_adapters.decoding.kept import KeptPrefixes
from bdi_adapters.decoding.ragged_model import RaggedModel
from bdi_adapters.tokens import common_length
from bdi_plugin.extend import BDIError

_PREFILL_TOKENS = 512
_SHORT_PROMPT = 128
# A CPU pads nothing, so there a longer row does not slow the other rows of its pass.
_FEW = {"cpu": 96}


class Batch:
    """The sequences being decoded. `active[i]` owns row `i` of the cache. Not thread-safe."""

    def __init__(self, model: RaggedModel, kept_bytes: int = 0) -> None:
        self.model = model
        self.kept = KeptPrefixes(kept_bytes)
        self.cache = Cache()
        self.active: list[Generation] = []

    @torch.inference_mode()
    def add(self, sequences: list[Generation]) -> None:
        """Add sequences to the batch, and prefill each distinct prompt up to its last token."""
        if fresh := [sequence for sequence in sequences if not sequence.is_line]:
            self._begin(fresh)
        self._resume([sequence for sequence in sequences if sequence.is_line])

    def _resume(self, sequences: list[Generation]) -> None:
        """Prefill transcripts after their cached prefixes, those with most to read first."""
        alone, first, spans = not self.active and len(sequences) == 1, len(self.active), []
        few = _FEW.get(self.model.device.type, 6)
        found = [(s, *self.kept.longest(s.namespace, s.prompt[:-1])) for s in sequences]
        for sequence, known, layers in sorted(found, key=lambda f: f[1] - len(f[0].prompt)):
            opening, row = sequence.prompt[:-1], len(self.active)
            for index, layer in layers.items() if known else ():
                own = self.cache.reserve(index, row + 1, len(opening), layer[0])
                own[:, row, :, :known] = layer[:, :, :known]
            sequence.skip_forced()
            self.active.append(sequence)
            # A few new tokens are read in the same pass as the first choice.
            sequence.cached = known if alone or len(opening) - known <= few else len(opening)
            if sequence.cached > known:
                spans.append(SequenceSpan(0, known, opening[known:]))
            if sum(len(span.tokens) for span in spans) >= _PREFILL_TOKENS:
                self._forward(first, spans)
                first, spans = row + 1, []
        self._forward(first, spans)

    def _begin(self, sequences: list[Generation]) -> None:
        """Prefill chat prompts after the shared prefix. Equal prompts copy one cache row."""
        opening, idle = sequences[0].prompt[:-1], not self.active
        if idle and self.cache.namespace != sequences[0].namespace:
            self.cache.prefix, self.cache.namespace = [], sequences[0].namespace
        known = common_length(self.cache.prefix, opening)
        if idle and (not known or len(opening) - known > _SHORT_PROMPT):
            self._share(opening)
        for sequence in sequences:
            if sequence.namespace == self.cache.namespace:
                sequence.shared = common_length(self.cache.prefix, sequence.prompt[:-1])
            sequence.skip_forced()
        if idle and len(sequences) == 1:
            # What is left of its prompt is read in the same pass as its first draft.
            self.active += sequences
            return
        rows = {(one.namespace, *one.prompt): row for row, one in enumerate(self.active)}
        first, spans, twins = len(self.active), list[SequenceSpan](), []
        for sequence in sequences:
            sequence.cached = len(sequence.prompt) - 1 - sequence.shared
            same = (sequence.namespace, *sequence.prompt)
            if rows.setdefault(same, len(self.active)) < len(self.active):
                twins.append(sequence)
                continue
            spans.append(SequenceSpan(sequence.shared, 0, sequence.prompt[sequence.shared : -1]))
            self.active.append(sequence)
            if sum(len(span.tokens) for span in spans) >= _PREFILL_TOKENS:
                self._forward(first, spans)
                first, spans = len(self.active), []
        self._forward(first, spans)
        for sequence in twins:
            source = rows[(sequence.namespace, *sequence.prompt)]
            self.cache.copy(source, len(self.active), sequence.cached)
            self.active.append(sequence)

    def _share(self, tokens: list[int]) -> None:
        """Cache these tokens as the shared prefix, since later prompts probably start alike."""
        kept = common_length(self.cache.prefix, tokens)
        for start in range(kept, len(tokens), _PREFILL_TOKENS):
            self._forward(
                0, [SequenceSpan(kept, start - kept, tokens[start : start + _PREFILL_TOKENS])]
            )
        if kept < len(tokens):
            self.cache.share(tokens, kept)

    @torch.inference_mode()
    def step(self, guess: Callable[[Generation], list[int]]) -> list[Generation]:
        """Take each sequence at least one token further, and return those that have finished."""
        spans, drafts, keep, start = [], [], [], 0
        for sequence in self.active:
            try:
                draft, choices = sequence.fitted([] if sequence.finish else guess(sequence))
            except BDIError:
                draft, choices = sequence.fitted([])
            unread = sequence.unread()
            spans.append(SequenceSpan(sequence.shared, sequence.cached, unread + draft))
            drafts.append((draft, choices))
            keep += [start + len(unread) - 1 + at for at in choices]
            start += len(unread) + len(draft)
            sequence.cached += len(unread)
        logits = self._forward(0, spans, keep).split([len(choices) for _, choices in drafts])
        for row, (sequence, rows) in enumerate(zip(self.active[:], logits, strict=True)):
            parted: list[Generation] = []
            try:
                if not sequence.finish:
                    sequence.advance(rows, *drafts[row], parted)
            except Exception as error:  # One caller's request must not fail the others.
                sequence.finish, sequence.error = "stop", error
            for twin in parted:
                self.cache.copy(row, len(self.active), twin.cached)
                self.active.append(twin)
        return self._release()

    def _release(self) -> list[Generation]:
        """Remove and return the finished sequences, caching the prefixes of transcripts."""
        finished = []
        for row in reversed(range(len(self.active))):
            if self.active[row].finish:
                finished.append(done := self.active[row])
                if done.is_line and not done.error:
                    own = self.cache.own.items()
                    layers = {at: layer[:, row, :, : done.cached].clone() for at, layer in own}
                    self.kept.keep(
                        done.namespace, (done.prompt + done.tokens)[: done.cached], layers
                    )
                last = self.active.pop()
                if row < len(self.active):
                    self.cache.copy(len(self.active), row, last.cached)
                    self.active[row] = last
        if not self.active:
            self.cache.own.clear()
        return finished

    def _forward(
        self, first_row: int, spans: list[SequenceSpan], keep: list[int] | None = None
    ) -> Any:
        """Run a forward pass. Return the logits at the flat positions in `keep`, if it is given."""
        if not any(span.tokens for span in spans):
            return None
        return self.model(Pass(self.cache, first_row, spans, self.model.device), keep or [])

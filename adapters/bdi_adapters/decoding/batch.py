"""Continuous batching: sequences are decoded together, and join and leave between steps."""

from collections.abc import Callable
from itertools import pairwise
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
# In a larger batch, a pass is shared by so many that saving one is not worth the wrong drafts.
_MOST_FORESEEING = 2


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
        self._resume([one for one in sequences if one.is_line and not self._foreseen(one)])

    def _foreseen(self, sequence: Generation) -> bool:
        """Start a line from the logits that the last line's pass left, if it left any."""
        entry = None if sequence.twins else self.kept.foreseen(sequence.namespace, sequence.prompt)
        if entry is None or entry.foreseen is None:
            return False
        self._restore(entry.layers, len(entry.tokens), len(entry.tokens))
        self.active.append(sequence)
        sequence.cached, draft = len(sequence.prompt), entry.tokens[len(sequence.prompt) :]
        _advance(sequence, entry.foreseen, draft, [*range(len(draft) + 1)])
        return True

    def _restore(self, layers: dict[int, torch.Tensor], known: int, room: int) -> None:
        """Copy the first `known` positions of kept layers into the next free row."""
        row = len(self.active)
        for index, layer in layers.items() if known else ():
            own = self.cache.reserve(index, row + 1, room, layer[0])
            own[:, row, :, :known] = layer[:, :, :known]

    def _resume(self, sequences: list[Generation]) -> None:
        """Prefill transcripts after their cached prefixes, those with most to read first."""
        alone, first, spans = not self.active and len(sequences) == 1, len(self.active), []
        few = _FEW.get(self.model.device.type, 6)
        longer = _continuations(sequences)
        read = (one for one in sequences if one not in longer)
        found = [(s, *self.kept.longest(s.namespace, s.prompt[:-1])) for s in read]
        for sequence, known, layers in sorted(found, key=lambda f: f[1] - len(f[0].prompt)):
            opening, row = sequence.prompt[:-1], len(self.active)
            self._restore(layers, known, len(opening))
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
        # The last row is filled first, so that the cache grows once.
        for row, (sequence, source) in reversed([*enumerate(longer.items(), len(self.active))]):
            sequence.skip_forced()
            sequence.cached = min(source.cached, len(sequence.prompt) - 1)
            self.cache.copy(self.active.index(source), row, sequence.cached)
        self.active += longer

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
        if all(sequence.finish for sequence in self.active):
            return self._release()
        spans, drafts, keep, start = [], [], [], 0
        for sequence in self.active:
            try:
                draft, choices = sequence.fitted([] if sequence.finish else guess(sequence))
            except BDIError:
                draft, choices = sequence.fitted([])
            unread = sequence.unread()
            then = sequence.next_draft(draft) if len(self.active) <= _MOST_FORESEEING else []
            spans.append(SequenceSpan(sequence.shared, sequence.cached, unread + draft + then))
            drafts.append((draft, choices, len(then)))
            wanted = [*choices, *range(len(draft) + 1, len(draft) + len(then) + 1)]
            keep += [start + len(unread) - 1 + at for at in wanted]
            start += len(spans[-1].tokens)
            sequence.cached += len(unread)
        logits = self._forward(0, spans, keep).split([len(own) + more for _, own, more in drafts])
        for row, (sequence, rows) in enumerate(zip(self.active[:], logits, strict=True)):
            (draft, choices, more), before = drafts[row], len(sequence.tokens)
            for twin in _advance(sequence, rows[: len(choices)], draft, choices):
                self.cache.copy(row, len(self.active), twin.cached)
                self.active.append(twin)
            if more and sequence.tokens[before:] == draft:
                sequence.foreseen = rows[-more - 1 :].clone()
                sequence.cached += 1 + more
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
                    read = (done.prompt + done.tokens + done.then)[: done.cached]
                    self.kept.keep(done.namespace, read, layers, done.foreseen)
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


def _continuations(sequences: list[Generation]) -> dict[Generation, Generation]:
    """Map each sequence whose prompt begins another's to one that reads it on the way.

    The turns of a conversation are like that, so together they cost only as much as the last.
    """
    ordered = sorted(sequences, key=lambda one: (one.namespace, one.prompt), reverse=True)
    longer: dict[Generation, Generation] = {}
    for other, one in pairwise(ordered):
        if one.namespace == other.namespace and other.prompt[: len(one.prompt)] == one.prompt:
            longer[one] = longer.get(other, other)
    return longer


def _advance(
    sequence: Generation, logits: torch.Tensor, draft: list[int], choices: list[int]
) -> list[Generation]:
    """Advance a sequence unless it has finished, and return the twins that parted from it."""
    parted: list[Generation] = []
    try:
        if not sequence.finish:
            sequence.advance(logits, draft, choices, parted)
    except Exception as error:  # One caller's request must not fail the others.
        sequence.finish, sequence.error = "stop", error
    return parted

"""The general path of the decoder: each sequence alone, with the model's own kind of cache."""

from collections.abc import Callable
from typing import Any

import torch

from bdi_adapters.decoding.architecture import rotary_switch
from bdi_adapters.decoding.generation import Generation


class PlainBatch:
    """Decodes as `generate` does, for a model that `Batch` cannot run. Sequences take turns.

    A recurrent state cannot be rolled back, so nothing is drafted, and no cache is kept.
    """

    def __init__(self, model: Any) -> None:
        self.model, self._switch = model, rotary_switch(model.config)
        self.active: list[Generation] = []
        self._caches: dict[Generation, Any] = {}

    def add(self, sequences: list[Generation]) -> None:
        for sequence in sequences:
            sequence.skip_forced()
        self.active += sequences

    @torch.inference_mode()
    def step(self, guess: Callable[[Generation], list[int]]) -> list[Generation]:
        """Take each sequence at least one token further, and return those that have finished."""
        for sequence in [one for one in self.active if not one.finish]:
            logits = self._next_logits(sequence)
            try:
                sequence.advance(logits, [], [0], self.active)
            except Exception as error:  # One caller's request must not fail the others.
                sequence.finish, sequence.error = "stop", error
        finished = [sequence for sequence in self.active if sequence.finish]
        self.active = [sequence for sequence in self.active if not sequence.finish]
        for sequence in finished:
            self._caches.pop(sequence, None)
        return finished

    def _next_logits(self, sequence: Generation) -> torch.Tensor:
        tokens, cache = sequence.prompt + sequence.tokens, self._caches.get(sequence)
        if self._switch and sequence.cached <= self._switch < len(tokens):
            cache = None
        # Some recurrent layers can continue from their cache by only one token at a time.
        pieces = [tokens] if cache is None else [[token] for token in tokens[sequence.cached :]]
        for piece in pieces:
            ids = torch.tensor([piece], device=self.model.device)
            output = self.model(ids, cache=cache, use_cache=True, logits_to_keep=1)
            cache = output.get("cache")
        self._caches[sequence], sequence.cached = cache, len(tokens)
        logits: torch.Tensor = output.logits[0, -1:]
        return logits

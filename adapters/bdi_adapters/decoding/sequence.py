"""One completion in the making: what is forced, what is drafted, and what the model chooses."""

from dataclasses import dataclass, field
from typing import Literal

import torch

from bdi_adapters.decoding.cursor import Cursor


@dataclass(eq=False)
class Sequence:
    """`shared` and `cached` count its tokens in the batch's shared prefix and in its own row."""

    prompt: list[int]
    max_tokens: int
    stop_tokens: frozenset[int]
    temperature: float = 0.0
    cursor: Cursor | None = None
    request: str = ""
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    free_logprob: float = 0.0
    finish: Literal["stop", "length"] | None = None
    error: Exception | None = None
    shared: int = 0
    cached: int = 0

    def unread(self) -> list[int]:
        """The tokens that the model has yet to see."""
        return (self.prompt + self.tokens)[self.shared + self.cached :]

    def skip_forced(self) -> None:
        while self.cursor and not self.finish and (forced := self.cursor.forced()):
            for token in forced:
                if not self.finish:
                    self._append(token, 0.0)

    def fitted(self, guess: list[int]) -> tuple[list[int], list[int]]:
        """As much of a guess as the grammar allows, and after how many tokens each choice comes."""
        guess = guess[: self.max_tokens - len(self.tokens) - 1]
        if self.cursor is None or not guess:
            return guess, list(range(len(guess) + 1))
        cursor, draft, choices = self.cursor.fork(), list[int](), [0]
        while len(draft) < len(guess) and draft == guess[: len(draft)]:
            if not cursor.allows(token := guess[len(draft)]):
                break
            forced = [token]
            while forced:
                for token in forced:
                    cursor.take(token)
                draft += forced
                forced = cursor.forced()
            choices.append(len(draft))
        return draft, choices

    def advance(self, logits: torch.Tensor, draft: list[int], choices: list[int]) -> int:
        """Choose just as with no draft, for as long as the draft was right. Says how long."""
        for row, at in zip(logits, choices, strict=True):
            token = self._choose(row)
            self.skip_forced()
            if self.finish or draft[at : at + 1] != [token]:
                break
        return at

    def _choose(self, logits: torch.Tensor) -> int:
        free = logprobs = logits.float().log_softmax(0)
        if self.cursor is not None:
            allowed = torch.frombuffer(bytearray(self.cursor.allowed()), dtype=torch.uint8)
            logprobs = free.masked_fill(allowed.to(free.device) == 0, -torch.inf).log_softmax(0)
        if self.temperature:
            # One uniform number is far cheaper than `multinomial`, which draws one for each token.
            bounds = (logprobs / self.temperature).softmax(0).double().cumsum(0)
            token = int(torch.searchsorted(bounds, bounds[-1] * torch.rand(()).item(), right=True))
        else:
            token = int(logprobs.argmax())
        self.free_logprob += float(free[token])
        self._append(token, float(logprobs[token]))
        return token

    def _append(self, token: int, logprob: float) -> None:
        self.tokens.append(token)
        self.logprobs.append(logprob)
        if token in self.stop_tokens:
            self.finish = "stop"
        elif len(self.tokens) >= self.max_tokens:
            self.finish = "length"
        elif self.cursor is not None:
            self.cursor.take(token)

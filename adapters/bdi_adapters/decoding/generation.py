"""The state of one completion while it is decoded: its forced, drafted and sampled tokens."""

import random
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

import torch

from bdi_adapters.decoding.cursor import Cursor

_CERTAIN = -1e-3
_COLDEST = 1e-6


@dataclass(eq=False)
class Generation:
    """One sequence that is being decoded.

    `shared` and `cached` count its tokens in the batch's shared prefix and in its own cache row.
    `twins` are samples of the same request that have drawn the same tokens so far. They cost
    nothing until one draws a different token, and only then get a row and a state of their own.
    """

    prompt: list[int]
    max_tokens: int
    stop_tokens: frozenset[int]
    temperature: float = 0.0
    cursor: Cursor | None = None
    request: str = ""
    opening: str = ""
    one_step: bool = False
    rng: random.Random = field(default_factory=random.Random)
    namespace: str = ""
    """The tenant. No cache entry or draft of one tenant serves another."""
    is_line: bool = False
    """Whether this is a line of a transcript, whose KV cache is kept for the next line."""
    then: list[int] = field(default_factory=list)
    """A draft of the line after this one, less its end, to be read in this line's last pass."""
    discounts: tuple[tuple[tuple[int, ...], float], ...] = ()
    foreseen: torch.Tensor | None = None
    """The logits before and after each token of `then`, once they have been computed."""
    twins: list["Generation"] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    free_logprob: float = 0.0
    """The total log-probability of the chosen tokens, without the grammar's mask."""
    finish: Literal["stop", "length"] | None = None
    error: Exception | None = None
    shared: int = 0
    cached: int = 0

    def unread(self) -> list[int]:
        """The tokens that the model has yet to see."""
        return (self.prompt + self.tokens)[self.shared + self.cached :]

    def skip_forced(self) -> None:
        while self.cursor and not self.finish and (forced := self.cursor.skippable()):
            for token in forced:
                if not self.finish:
                    self._append(token, 0.0)

    def fitted(self, guess: list[int]) -> tuple[list[int], list[int]]:
        """Cut a draft to what the grammar allows, and add the tokens that it forces.

        Also return the offsets in that draft at which the model has a choice.
        """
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
                forced = cursor.skippable()
            choices.append(len(draft))
        return draft, choices

    def next_draft(self, draft: list[int]) -> list[int]:
        """Return `then`, if `draft` would end this line and this line is not `then` itself."""
        ends = bool(draft) and draft[-1] in self.stop_tokens and not self.twins
        return self.then if ends and (self.tokens + draft)[:-1] != self.then else []

    def advance(
        self, logits: torch.Tensor, draft: list[int], choices: list[int], parted: list["Generation"]
    ) -> None:
        """Choose tokens as if there were no draft, and stop at the first that differs from it.

        Twins that draw a different token are appended to `parted`.
        """
        read = self.cached
        for row, at in zip(logits, choices, strict=True):
            self.cached = read + at
            token = self._choose(row, parted)
            if self.finish or draft[at : at + 1] != [token]:
                break

    def _choose(self, logits: torch.Tensor, parted: list["Generation"]) -> int:
        free = logprobs = logits.float().log_softmax(0)
        if self.cursor is not None and not self._is_certain(free):
            logprobs = free.masked_fill(self.cursor.forbidden().to(free.device), -torch.inf)
            logprobs = logprobs.log_softmax(0)
        family, by_token = [self, *self.twins], defaultdict(list)
        for member, token in zip(family, self._draw(logprobs, family), strict=True):
            by_token[token].append(member)
        # `self` is updated last, so that the twins copy its state from before the choice.
        for token, (head, *rest) in reversed(by_token.items()):
            head.twins = rest
            if head is not self:
                head._copy(self)
                parted.append(head)
            head.free_logprob += float(free[token])
            head._append(token, float(logprobs[token]))
            head.skip_forced()
        return token

    def _is_certain(self, free: torch.Tensor) -> bool:
        """Whether greedy decoding takes a token so likely that the mask would change nothing."""
        if self.temperature or self.cursor is None:
            return False
        logprob, token = free.max(0)
        return float(logprob) > _CERTAIN and self.cursor.allows(int(token))

    def _draw(self, logprobs: torch.Tensor, family: list["Generation"]) -> list[int]:
        if not self.temperature:
            return [int(logprobs.argmax())] * len(family)
        weights = (logprobs / max(self.temperature, _COLDEST)).softmax(0).double()
        so_far = tuple(self.tokens)
        for start, factor in self.discounts:
            if start[:-1] == so_far:
                weights[start[-1]] *= factor
        # One uniform number is far cheaper than `multinomial`, which draws one for each token.
        bounds = weights.cumsum(0)
        points = bounds.new_tensor([member.rng.random() for member in family]) * bounds[-1]
        return torch.searchsorted(bounds, points, right=True).tolist()

    def _copy(self, twin: "Generation") -> None:
        self.tokens, self.logprobs = twin.tokens[:], twin.logprobs[:]
        self.free_logprob, self.shared, self.cached = twin.free_logprob, twin.shared, twin.cached
        self.cursor = twin.cursor and twin.cursor.fork()

    def _append(self, token: int, logprob: float) -> None:
        self.tokens.append(token)
        self.logprobs.append(logprob)
        if token in self.stop_tokens:
            self.finish = "stop"
        elif len(self.tokens) >= self.max_tokens:
            self.finish = "length"
        elif self.cursor is not None:
            self.cursor.take(token)
            if self.one_step and not self.cursor.line:
                self.finish = "stop"

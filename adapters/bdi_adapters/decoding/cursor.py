"""Follows a sequence through the grammar, token by token."""

from collections.abc import Callable
from copy import copy
from functools import lru_cache
from typing import Any, Self

import torch
from llguidance import LLMatcher, LLTokenizer
from llguidance.hf import from_tokenizer

from bdi_adapters.grammar import GrammarState
from bdi_adapters.line_grammar import LineGrammar
from bdi_plugin.extend import BDIError


class Grammars:
    """Compiles and caches grammars for one vocabulary."""

    def __init__(self, tokenizer: Any, size: int, stop_tokens: frozenset[int]) -> None:
        vocabulary: LLTokenizer = from_tokenizer(tokenizer, size, sorted(stop_tokens))

        @lru_cache(maxsize=256)
        def compiled(grammar: GrammarState | LineGrammar) -> LLMatcher:
            matcher = LLMatcher(vocabulary, grammar.lark(), log_level=0)
            if matcher.is_error():
                raise BDIError(f"cannot compile the tools' grammar: {matcher.get_error()[:300]}")
            return matcher

        self.vocabulary = vocabulary
        self.compiled: Callable[[GrammarState | LineGrammar], LLMatcher] = compiled


class Cursor:
    """One sequence's position in its grammar. A plan switches to a new grammar after each step."""

    def __init__(self, grammars: Grammars, grammar: GrammarState | LineGrammar) -> None:
        self.grammars = grammars
        self._begin(grammar)

    def _begin(self, grammar: GrammarState | LineGrammar) -> None:
        self.grammar, self.line = grammar, b""
        self.matcher = self.grammars.compiled(grammar).deep_copy()

    def fork(self) -> Self:
        twin = copy(self)
        twin.matcher = self.matcher.deep_copy()
        return twin

    def forced(self) -> list[int]:
        """The tokens that must come next."""
        return self.matcher.compute_ff_tokens()

    def skippable(self) -> list[int]:
        """Return the forced tokens that can be appended without computing their logits.

        A transcript's line has none. If the grammar allows only one continuation of a label
        and the model prefers another, that has to lower its confidence.
        """
        return [] if isinstance(self.grammar, LineGrammar) else self.forced()

    def allowed(self) -> bytes:
        """Return a byte for each token of the vocabulary, which is 0 if it cannot come next."""
        return self.matcher.compute_logit_bias()

    def forbidden(self) -> torch.Tensor:
        return torch.frombuffer(bytearray(self.allowed()), dtype=torch.uint8) == 0

    def allows(self, token: int) -> bool:
        return self.matcher.validate_tokens([token]) == 1

    def take(self, token: int) -> None:
        if not self.matcher.consume_token(token):
            raise BDIError(f"the grammar rejected a token: {self.matcher.get_error()[:300]}")
        self.line += self.grammars.vocabulary.decode_bytes([token])
        if isinstance(self.grammar, LineGrammar):
            return
        # A step's reasoning is on a line of its own, before the call.
        if self.line.count(b"\n") > self.grammar.reasoning and not self.grammar.stepwise:
            self._begin(self.grammar.after(self.line.decode()))

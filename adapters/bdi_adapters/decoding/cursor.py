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
    """Compiled grammars for one vocabulary."""

    def __init__(self, tokenizer: Any, size: int, stop_tokens: frozenset[int]) -> None:
        vocabulary: LLTokenizer = from_tokenizer(tokenizer, size, sorted(stop_tokens))

        @lru_cache(maxsize=256)
        def compiled(language: GrammarState | LineGrammar) -> LLMatcher:
            matcher = LLMatcher(vocabulary, language.lark(), log_level=0)
            if matcher.is_error():
                raise BDIError(f"the tools make no grammar: {matcher.get_error()[:300]}")
            return matcher

        self.vocabulary = vocabulary
        self.compiled: Callable[[GrammarState | LineGrammar], LLMatcher] = compiled


class Cursor:
    def __init__(self, grammars: Grammars, language: GrammarState | LineGrammar) -> None:
        self.grammars = grammars
        self._begin(language)

    def _begin(self, language: GrammarState | LineGrammar) -> None:
        self.language, self.line = language, b""
        self.matcher = self.grammars.compiled(language).deep_copy()

    def fork(self) -> Self:
        twin = copy(self)
        twin.matcher = self.matcher.deep_copy()
        return twin

    def forced(self) -> list[int]:
        """The tokens that must come next."""
        return self.matcher.compute_ff_tokens()

    def skippable(self) -> list[int]:
        """The forced tokens that the model need not be asked about.

        In a transcript's line it is asked about all of them. If `@iced` can only go on as `mocha`
        and the model wants `latte`, that has to show in its confidence.
        """
        return [] if isinstance(self.language, LineGrammar) else self.forced()

    def allowed(self) -> bytes:
        """A byte for each token, which is 0 if it cannot come next."""
        return self.matcher.compute_logit_bias()

    def forbidden(self) -> torch.Tensor:
        return torch.frombuffer(bytearray(self.allowed()), dtype=torch.uint8) == 0

    def allows(self, token: int) -> bool:
        return self.matcher.validate_tokens([token]) == 1

    def take(self, token: int) -> None:
        if not self.matcher.consume_token(token):
            raise BDIError(f"the grammar failed: {self.matcher.get_error()[:300]}")
        self.line += self.grammars.vocabulary.decode_bytes([token])
        if isinstance(self.language, LineGrammar):
            return
        # A step's reasoning is on a line of its own, before the call.
        if self.line.count(b"\n") > self.language.reasoning and not self.language.stepwise:
            self._begin(self.language.after(self.line.decode()))

"""Decodes a request on a server that takes one grammar for a whole completion.

A plan's grammar changes after each step, since later steps may refer to it. So a plan takes one
call for each step, and the server's prefix cache keeps those calls cheap.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from bdi_adapters.backend import Completion, Request
from bdi_adapters.grammar import GrammarState
from bdi_adapters.tokens import Tokens


class Piece(NamedTuple):
    """What a server generated in one call. Its logprobs are from before the grammar's mask."""

    token_ids: list[int]
    logprobs: list[float]
    cut_off: bool


Generate = Callable[[list[int], int, str | None], Piece]
"""Takes the prompt, the most tokens to add, and a Lark grammar or None."""


def complete_by_lines(request: Request, tokens: Tokens, generate: Generate) -> Completion:
    prompt, grammar = tokens.prompt(request.chat, request.opening), request.language
    ids, logprobs = list[int](), list[float]()
    while True:
        lark = grammar.lark() if grammar else None
        piece = generate(prompt + ids, request.max_tokens - len(ids), lark)
        text, cut_off = tokens.text(piece.token_ids), piece.cut_off
        ends = [at + 1 for at, token in enumerate(piece.token_ids) if token in tokens.line_ends]
        ended = bool(ends) and (not request.chat or (grammar is not None and text.endswith("\n")))
        # After a line's end, the grammar forces an end token that the model did not choose.
        kept = len(piece.token_ids) if not ended else ends[-1] if request.chat else ends[0]
        ids, logprobs = ids + piece.token_ids[:kept], logprobs + piece.logprobs[:kept]
        if not ended or not isinstance(grammar, GrammarState) or request.one_step:
            cut_off = cut_off and not ended
            break
        if cut_off := len(ids) >= request.max_tokens:
            break
        grammar = grammar.after(text)
    confidence = math.exp(sum(logprobs))
    return Completion(tokens.text(ids), ids, logprobs, confidence, len(prompt), cut_off)

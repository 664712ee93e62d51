"""The JSON that `bdi serve` and its clients exchange."""

import json
from functools import lru_cache
from typing import Any, Self

from pydantic import BaseModel, Field

from bdi_adapters.backend import Request
from bdi_adapters.grammar import GrammarState
from bdi_adapters.line_grammar import LineGrammar
from bdi_plugin import Catalog
from bdi_plugin.extend import BDIError

MOST_BYTES = 4 * 2**20
TOKEN_VARIABLE = "BDI_SERVE_TOKEN"


def clean_token(token: str | None) -> str | None:
    """Strip a token, as one read from a file needs. An error never quotes it."""
    cleaned = str(token or "").strip()
    if not (cleaned.isascii() and cleaned.isprintable()):
        raise BDIError("the token may hold only printable ASCII characters")
    return cleaned or None


class Message(BaseModel):
    role: str
    content: str


class PlanGrammar(BaseModel):
    """A `GrammarState`, with its catalog as JSON text."""

    tools: str
    earlier: str
    opening: bool
    stepwise: bool
    reasoning: bool
    computes: bool


class Prompt(BaseModel):
    """A `Request`."""

    chat: list[Message] = Field(default_factory=list)
    opening: str = ""
    max_tokens: int = Field(ge=1)
    temperature: float = Field(0, ge=0, allow_inf_nan=False)
    grammar: str | PlanGrammar | None = None
    """A line's grammar is Lark text."""
    seed: int | None = None
    one_step: bool = False
    namespace: str = ""

    @classmethod
    def of(cls, request: Request) -> Self:
        grammar: Any = request.language
        if isinstance(grammar, GrammarState):
            grammar = {**grammar._asdict(), "tools": _as_text(grammar.catalog)}
        elif grammar is not None:
            grammar = grammar.lark()
        return cls.model_validate({**request._asdict(), "grammar": grammar})

    def request(self) -> Request:
        fields, language = self.model_dump(), None
        if isinstance(grammar := fields.pop("grammar"), dict):
            return Request(
                **fields, language=GrammarState(_catalog(grammar.pop("tools")), **grammar)
            )
        if grammar is not None:
            language = LineGrammar(grammar)
        return Request(**fields, language=language)


class Completing(BaseModel):
    """The body of `POST /v1/complete`. The reply is a list of `Completion`s, as objects."""

    agent: str = ""
    version: str
    prompts: list[Prompt] = Field(min_length=1, max_length=64)


@lru_cache(maxsize=16)
def _as_text(catalog: Catalog) -> str:
    return json.dumps([tool.to_dict() for tool in catalog], default=str)


@lru_cache(maxsize=64)
def _catalog(text: str) -> Catalog:
    """Read a catalog once, since compiled grammars are cached by its identity."""
    if not isinstance(tools := json.loads(text), list):
        raise ValueError("a grammar's `tools` must be a JSON list")
    return Catalog(tools)

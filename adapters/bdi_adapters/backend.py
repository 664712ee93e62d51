"""What a `bdi_backends` plugin provides: a way to run one version of a model."""

from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from bdi_adapters.grammar import GrammarState
from bdi_adapters.line_grammar import LineGrammar
from bdi_adapters.prompt_format import Chat


class Weights(NamedTuple):
    base: str
    revision: str | None = None
    adapter: Path | None = None
    """A PEFT folder on this machine, named after its version."""
    name: str = ""
    """Unique to the adapter's contents, for servers that cache by name."""


class Request(NamedTuple):
    chat: Chat
    """Empty for a transcript: then `opening` is the whole prompt, and one line is wanted."""
    max_tokens: int
    temperature: float = 0.0
    language: GrammarState | LineGrammar | None = None
    """What may be written. A back end that cannot constrain leaves it to the verifier."""
    seed: int | None = None
    opening: str = ""
    """Lines that the reply has begun with."""
    one_step: bool = False
    namespace: str = ""
    """The tenant. What is cached for one must not serve another."""


class Completion(NamedTuple):
    text: str
    token_ids: list[int]
    logprobs: list[float]
    """Under the grammar, if there was one: a forced token has 0."""
    confidence: float
    """The probability of its choices, had nothing been ruled out."""
    prompt_tokens: int
    cut_off: bool


class Backend(Protocol):
    """One is made for each version, and dropped once no request needs that version."""

    def __init__(self, weights: Weights, **options: Any) -> None: ...

    def complete(self, request: Request) -> Future[Completion]:
        """Called from many threads at once."""


def complete_all(backend: Backend, requests: Sequence[Request]) -> list[Future[Completion]]:
    """A back end that is given equal requests together can share their work."""
    together = getattr(backend, "complete_all", None)
    return list(together(requests) if together else map(backend.complete, requests))

"""The interface that a `bdi_backends` plugin implements to run one version of a model."""

from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from bdi_adapters.grammar import GrammarState
from bdi_adapters.line_grammar import LineGrammar
from bdi_adapters.prompt_format import Chat


class Weights(NamedTuple):
    """The base model and the adapter that a back end loads."""

    base: str
    revision: str | None = None
    adapter: Path | None = None
    """A PEFT folder on this machine, named after its version."""
    name: str = ""
    """A name unique to the adapter's contents, for servers that cache adapters by name."""


class Request(NamedTuple):
    """A prompt and its decoding settings."""

    chat: Chat
    """The messages. Empty for a transcript: `opening` is then the prompt, for a single line."""
    max_tokens: int
    temperature: float = 0.0
    language: GrammarState | LineGrammar | None = None
    """The grammar to decode under. A back end may ignore it, since plans are verified anyway."""
    seed: int | None = None
    opening: str = ""
    """Text that the reply already starts with, which the model continues."""
    one_step: bool = False
    """Whether to stop after one step of a plan."""
    namespace: str = ""
    """The tenant. A back end must not use one namespace's cache for another."""
    thread: str = ""
    """Names the conversation, so that its requests can go to the server that has it cached."""
    discounts: tuple[tuple[tuple[int, ...], float], ...] = ()
    """Starts of a reply, each with a factor for its last token's probability when sampling.

    Training uses them to avoid known failures. They change no logprob, and may be ignored.
    """


class Completion(NamedTuple):
    """The text and tokens that a back end generated for one request."""

    text: str
    token_ids: list[int]
    logprobs: list[float]
    """Each token's log-probability, under the grammar if there was one. A forced token has 0."""
    confidence: float
    """The probability of the tokens that the model chose, without the grammar's mask."""
    prompt_tokens: int
    cut_off: bool
    """Whether generation stopped at the token limit."""


class Backend(Protocol):
    """Runs one version of a model. It is dropped once no request needs that version.

    Args:
        weights: The base model and the adapter to load.
        **options: The `options` that `LocalPlanner` was given.
    """

    def __init__(self, weights: Weights, **options: Any) -> None: ...

    def complete(self, request: Request) -> Future[Completion]:
        """Start generating a reply. This is called from many threads at once.

        Args:
            request: The prompt and its decoding settings.

        Returns:
            A future that gets the completion, or the error.
        """


def complete_all(backend: Backend, requests: Sequence[Request]) -> list[Future[Completion]]:
    """Submit requests together if the back end allows it, so that equal ones share their work."""
    together = getattr(backend, "complete_all", None)
    return list(together(requests) if together else map(backend.complete, requests))

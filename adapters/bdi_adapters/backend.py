"""What a `bdi_backends` plugin provides: a way to run one version of a model."""

from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple, Protocol

from bdi_adapters.style import Chat


class Completion(NamedTuple):
    text: str
    token_ids: list[int]
    logprobs: list[float]
    prompt_tokens: int
    cut_off: bool


class Backend(Protocol):
    """One is made for each version, and dropped when that is no longer live."""

    def __init__(
        self, base: str, adapter: Path | None, revision: str | None, device: str | None
    ) -> None: ...

    def complete(self, chat: Chat, max_tokens: int, temperature: float) -> Future[Completion]:
        """Called from many threads at once."""

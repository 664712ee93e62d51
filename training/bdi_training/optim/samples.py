"""What a method hands to the update."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from bdi_adapters.backend import Request
from bdi_adapters.grammar import GrammarState
from bdi_adapters.tokens import Tokens
from bdi_plugin import Run
from bdi_training.environments.types import Episode, Task

MOST_TOKENS = 4096
"""Of an example's prompt and plan together."""


@dataclass(frozen=True)
class Sample:
    """One completion. Its loss is `weight` times the mean over its tokens."""

    prompt: tuple[int, ...]
    tokens: tuple[int, ...]
    logprobs: tuple[float, ...] | None = None
    """As it was sampled. Without them it is a given text, and is learned by its likelihood."""
    language: GrammarState | None = None
    """The grammar that it was sampled under, which then also bounds the policy in the update."""
    weight: float = 1.0
    advantage: float = 1.0
    teacher: tuple[int, ...] | None = None
    """The teacher's prompt, if it is to be distilled."""
    distil: float = 0.0
    learned: tuple[int, ...] | None = None
    """Of a given text, the positions that have a loss, if not all do."""


class SampledTurn(NamedTuple):
    """One turn of the planner."""

    request: Request
    text: str
    cut_off: bool
    sample: Sample


@dataclass
class Rollout:
    """One attempt at a task."""

    task: Task
    seed: int
    turns: list[SampledTurn] = field(default_factory=list)
    run: Run = field(default_factory=Run)
    episode: Episode | None = None
    score: float = 0.0
    """The environment's, and 0 unless the planner's own output was run as written."""


@dataclass
class TrainingBatch:
    """One step's samples, with the figures for its curves."""

    samples: list[Sample] = field(default_factory=list)
    figures: dict[str, float] = field(default_factory=dict)
    runs: set[str] = field(default_factory=set)
    """The logged runs that it draws on."""
    practised: dict[str, str] = field(default_factory=dict)
    """Requests, with the plans that it rewards for them."""


def supervised_sample(tokens: Tokens, chat: list[dict[str, str]], text: str) -> Sample:
    return Sample(tuple(tokens.prompt(chat)), tuple(tokens.completion(text)))


def by_token(samples: Sequence[Sample], weight: float = 1.0) -> list[Sample]:
    """Weighted so that every token counts the same, and all of them `weight` together."""
    total = sum(len(sample.tokens) for sample in samples)
    return [replace(s, weight=weight * len(s.tokens) / total) for s in samples]

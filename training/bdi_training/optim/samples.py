"""The samples, rollouts and batches that a training method passes to the gradient update."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from bdi_adapters.backend import Request
from bdi_adapters.grammar import GrammarState
from bdi_adapters.line_grammar import LineGrammar
from bdi_adapters.tokens import Tokens
from bdi_plugin import Run
from bdi_training.environments.types import Episode, Task

MOST_TOKENS = 4096
"""The limit on the length of an example's prompt and plan together."""
_SURE = math.log(0.99)


@dataclass(frozen=True)
class Sample:
    """One completion. Its loss is `weight` times the mean over its tokens."""

    prompt: tuple[int, ...]
    tokens: tuple[int, ...]
    logprobs: tuple[float, ...] | None = None
    """The logprobs at sampling time. If None, the sample is supervised and uses cross-entropy."""
    language: GrammarState | LineGrammar | None = None
    """The grammar that constrained sampling. The update masks the policy's logits the same way."""
    weight: float = 1.0
    advantage: float = 1.0
    teacher: tuple[int, ...] | None = None
    """The teacher's prompt, if this sample has a distillation loss."""
    distil: float = 0.0
    """The weight of the distillation loss."""
    learned: tuple[int, ...] | None = None
    """The loss mask, as positions in `tokens`. None means all of them."""


class SampledTurn(NamedTuple):
    """One turn of the planner, or one line of a transcript."""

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
    """The environment's score, or 0 unless the planner's output was run exactly as written."""
    failures: Sequence["Rollout"] = ()
    """The earlier attempts that this one avoids."""


@dataclass
class TrainingBatch:
    """One optimiser step's samples, with the metrics to log for it."""

    samples: list[Sample] = field(default_factory=list)
    figures: dict[str, float] = field(default_factory=dict)
    runs: set[str] = field(default_factory=set)
    """The ids of the logged runs that the samples come from."""
    practised: dict[str, str] = field(default_factory=dict)
    """The plan text that this batch teaches or rewards for each request."""


def supervised_sample(tokens: Tokens, chat: list[dict[str, str]], text: str) -> Sample:
    return Sample(tuple(tokens.prompt(chat)), tuple(tokens.completion(text)))


def by_token(samples: Sequence[Sample], weight: float = 1.0) -> list[Sample]:
    """Reweight samples so that every token with a loss counts equally, and all sum to `weight`."""
    total = sum(len(sample.learned or sample.tokens) for sample in samples)
    return [replace(s, weight=weight * len(s.tokens) / total) for s in samples]


def in_doubt(sample: Sample, least_tokens: int) -> Sample:
    """Keep the loss only on the tokens that the policy was unsure of, and cut after the last.

    The others have almost no policy gradient. What is kept weighs as much as it did.
    """
    if sample.logprobs is None or sample.distil:
        return sample
    unsure = tuple(at for at, logprob in enumerate(sample.logprobs) if logprob < _SURE)
    end = max(unsure, default=-1) + 1
    weight = sample.weight * max(end, least_tokens) / max(len(sample.tokens), least_tokens)
    tokens, logprobs = sample.tokens[:end], sample.logprobs[:end]
    return replace(sample, tokens=tokens, logprobs=logprobs, learned=unsure, weight=weight)


def transcript_sample(tokens: Tokens, lines: Iterable[tuple[str, bool]]) -> Sample:
    """Tokenise a transcript's lines, each given with whether it has a loss."""
    ids, learned = list(tokens.start), list[int]()
    for text, is_learned in lines:
        line = tokens.line(text.removesuffix("\n"))
        # The first token is the prompt, so positions count from the second.
        learned += range(len(ids) - 1, len(ids) - 1 + len(line)) if is_learned else ()
        ids += line
    return Sample(tuple(ids[:1]), tuple(ids[1:]), learned=tuple(learned))

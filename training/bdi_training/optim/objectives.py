"""Advantages and losses, as pure functions."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import torch

from bdi_training.optim.samples import Sample

Divergence = Literal["jensen-shannon", "forward-kl", "reverse-kl"]

_EPSILON = 1e-4
_TINY = 1e-9


def advantages(rewards: Sequence[float]) -> list[float]:
    """Standardise a group's rewards. If they are all equal, every advantage is 0."""
    if len(set(rewards)) < 2:
        return [0.0] * len(rewards)
    mean, spread = statistics.fmean(rewards), statistics.stdev(rewards)
    return [(reward - mean) / (spread + _EPSILON) for reward in rewards]


def credited(
    episodes: Sequence[Sequence[Sample]],
    rewards: Sequence[float],
    weight: float,
    turns: int | None = None,
) -> list[Sample]:
    """Give each turn its episode's advantage, and weight episodes equally whatever their length.

    `weight` is the total for the group. Episodes with an advantage of 0 are dropped, so a group
    whose rewards are all equal gives no samples. With `turns`, every turn weighs the same instead,
    as if each episode had that many.
    """
    return [
        replace(turn, advantage=advantage, weight=weight / len(episodes) / (turns or len(own)))
        for own, advantage in zip(episodes, advantages(rewards), strict=True)
        for turn in own
        if advantage
    ]


def clipped(ratio: torch.Tensor, advantage: torch.Tensor, clip: float) -> torch.Tensor:
    """Return GRPO's clipped surrogate loss for each token."""
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def kl_estimate(logprobs: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
    """Estimate each token's KL from the reference with k3, which is unbiased and non-negative."""
    difference = reference - logprobs
    return difference.exp() - difference - 1


def divergence(student: torch.Tensor, teacher: torch.Tensor, kind: Divergence) -> torch.Tensor:
    """Return the divergence for each row of top-k logprobs, with a bucket for all other tokens."""
    ours, theirs = _with_rest(student), _with_rest(teacher)
    if kind == "reverse-kl":
        return _kl(ours, theirs)
    if kind == "forward-kl":
        return _kl(theirs, ours)
    middle = (ours + theirs) / 2
    return (_kl(ours, middle) + _kl(theirs, middle)) / 2


def _with_rest(logprobs: torch.Tensor) -> torch.Tensor:
    top = logprobs.exp()
    return torch.cat([top, 1 - top.sum(-1, keepdim=True)], -1).clamp(min=_TINY)


def _kl(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return (first * (first.log() - second.log())).sum(-1)

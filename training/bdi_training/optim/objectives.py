"""Advantages and losses, as pure functions."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import torch

from bdi_training.optim.samples import Sample

Divergence = Literal["jensen-shannon", "reverse-kl"]

_EPSILON = 1e-4
_TINY = 1e-9


def advantages(rewards: Sequence[float]) -> list[float]:
    """Standardised within a group. A flat group gives zeros."""
    if len(set(rewards)) < 2:
        return [0.0] * len(rewards)
    mean, spread = statistics.fmean(rewards), statistics.stdev(rewards)
    return [(reward - mean) / (spread + _EPSILON) for reward in rewards]


def credited(
    episodes: Sequence[Sequence[Sample]], rewards: Sequence[float], weight: float
) -> list[Sample]:
    """Each turn gets its episode's advantage. Episodes weigh the same, whatever their length.

    `weight` is the whole group's. Episodes with no advantage are left out, and so flat groups are.
    """
    return [
        replace(turn, advantage=advantage, weight=weight / len(episodes) / len(turns))
        for turns, advantage in zip(episodes, advantages(rewards), strict=True)
        for turn in turns
        if advantage
    ]


def clipped(ratio: torch.Tensor, advantage: torch.Tensor, clip: float) -> torch.Tensor:
    """GRPO's loss for each token."""
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def kl_estimate(logprobs: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
    """From the sampled tokens alone: unbiased, and never negative."""
    difference = reference - logprobs
    return difference.exp() - difference - 1


def divergence(student: torch.Tensor, teacher: torch.Tensor, kind: Divergence) -> torch.Tensor:
    """For each row of logprobs of the same few tokens, with one more bucket for all the others."""
    ours, theirs = _with_rest(student), _with_rest(teacher)
    if kind == "reverse-kl":
        return _kl(ours, theirs)
    middle = (ours + theirs) / 2
    return (_kl(ours, middle) + _kl(theirs, middle)) / 2


def _with_rest(logprobs: torch.Tensor) -> torch.Tensor:
    top = logprobs.exp()
    return torch.cat([top, 1 - top.sum(-1, keepdim=True)], -1).clamp(min=_TINY)


def _kl(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return (first * (first.log() - second.log())).sum(-1)

"""Computes a step's gradient in two threads ("lanes"), each with half of the samples and cores.

A small model's operations are too short to parallelise across cores, which then mostly wait.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

from bdi_adapters.tokens import common_length
from bdi_training.optim.samples import Sample

LANES = 2

T = TypeVar("T")
Loss = tuple[torch.Tensor, dict[str, torch.Tensor]]
"""A loss tensor and its metrics."""


def backward_in_lanes(
    loss_of: Callable[[T], Loss], lanes: Sequence[Sequence[T]], weights: Sequence[torch.Tensor]
) -> list[Loss]:
    """Add the gradient of each lane's losses to the weights, and return the losses."""
    threads = torch.get_num_threads()

    def work(lane: Sequence[T]) -> list[tuple[Loss, Sequence[torch.Tensor]]]:
        torch.set_num_threads(threads // len(lanes))
        return [
            (one, torch.autograd.grad(one[0], weights, materialize_grads=True))
            for one in map(loss_of, lane)
        ]

    try:
        with ThreadPoolExecutor(LANES) as pool:
            done = [part for lane in pool.map(work, lanes) for part in lane]
    finally:
        # Restore torch's thread count, since new threads start with the last one set anywhere.
        torch.set_num_threads(threads)
    # Gradients are added in a fixed order, so that a seed always gives the same weights.
    for _, gradient in done:
        for weight, part in zip(weights, gradient, strict=True):
            weight.grad = part if weight.grad is None else weight.grad + part
    return [one for one, _ in done]


def shares_of(samples: Sequence[Sample]) -> list[list[Sample]]:
    """Split the samples into a list for each lane, with about as many tokens to compute in each."""
    shares: list[list[Sample]] = [[] for _ in range(min(LANES, torch.get_num_threads()))]
    loads = [0] * len(shares)
    for size, family in sorted(_families(samples), key=lambda pair: -pair[0]):
        shares[lightest := loads.index(min(loads))] += family
        loads[lightest] += size
    return [share for share in shares if share]


def _families(samples: Sequence[Sample]) -> list[tuple[int, list[Sample]]]:
    """Group the samples that share most of a prompt, each group with its number of tokens."""
    families: list[tuple[int, list[Sample]]] = []
    last = Sample((), ())
    for sample in sorted(samples, key=lambda sample: sample.prompt + sample.tokens):
        whole, shorter = sample.prompt + sample.tokens, min(len(last.prompt), len(sample.prompt))
        shared = common_length(last.prompt + last.tokens, whole)
        if shorter > 1 and 2 * shared >= shorter:
            size, family = families.pop()
            families.append((size + len(whole) - shared, [*family, sample]))
        else:
            families.append((len(whole), [sample]))
        last = sample
    return families

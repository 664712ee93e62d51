"""Computes a step's gradient in two threads ("lanes"), each with half of the samples and cores.

A small model's operations are too short to parallelise across cores, which then mostly wait.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch

from bdi_training.optim.recomputation import make_room_for
from bdi_training.optim.samples import Sample

LANES = 2

Loss = tuple[torch.Tensor, dict[str, torch.Tensor]]
"""A loss tensor and its metrics."""


def backward_in_lanes(
    losses: Callable[[Sequence[Sample]], Iterator[Loss]],
    samples: Sequence[Sample],
    weights: Sequence[torch.Tensor],
) -> list[Loss]:
    """Add the gradient of the samples' losses to the weights, and return the losses."""
    make_room_for(max((len(sample.tokens) for sample in samples), default=0))
    threads = torch.get_num_threads()
    shares = _shares(samples, min(LANES, threads))

    def work(share: list[Sample]) -> list[tuple[Loss, Sequence[torch.Tensor]]]:
        torch.set_num_threads(threads // len(shares))
        return [
            (one, torch.autograd.grad(one[0], weights, materialize_grads=True))
            for one in losses(share)
        ]

    try:
        with ThreadPoolExecutor(LANES) as pool:
            done = [part for lane in pool.map(work, shares) for part in lane]
    finally:
        # Restore torch's thread count, since new threads start with the last one set anywhere.
        torch.set_num_threads(threads)
    # Gradients are added in a fixed order, so that a seed always gives the same weights.
    for _, gradient in done:
        for weight, part in zip(weights, gradient, strict=True):
            weight.grad = part if weight.grad is None else weight.grad + part
    return [one for one, _ in done]


def _shares(samples: Sequence[Sample], count: int) -> list[list[Sample]]:
    """Split the samples into at most `count` lists with about as many tokens each."""
    shares: list[list[Sample]] = [[] for _ in range(count)]
    for sample in sorted(samples, key=lambda sample: -len(sample.tokens)):
        min(shares, key=lambda share: sum(len(one.tokens) for one in share)).append(sample)
    return [share for share in shares if share]

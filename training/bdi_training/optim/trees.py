"""Packs token sequences as a prefix tree, so that whatever they share is computed once."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from bdi_adapters.tokens import common_length
from bdi_training.optim.samples import Sample

# Attention is dense over a tree, so a new one is started after `small` tokens. The new tree
# would have to recompute any shared prefix, so each shared token raises that limit by
# _WORTH_SHARING, up to _LARGE plus the prefix.
SMALL_TREE, _WORTH_SHARING, _LARGE = 320, 8, 2048


class Tree:
    """A prefix tree packed as one sequence. A token attends to its ancestors; position is depth."""

    def __init__(self, sequences: Iterable[Sequence[int]], *, shares: bool = True) -> None:
        known: dict[tuple[int, int], int] = {}
        self.nodes: list[tuple[int, int]] = []
        """Each node's parent, or -1, and its token. A parent comes before its children."""
        self.paths: list[list[int]] = []
        for sequence in sequences:
            path, known = [-1], known if shares else {}
            for token in sequence:
                path.append(known.setdefault((path[-1], token), len(self.nodes)))
                if path[-1] == len(self.nodes):
                    self.nodes.append((path[-2], token))
            self.paths.append(path[1:])

    def padded(
        self,
        multiple: int,
        windows: Iterable[int | None],
        dtype: torch.dtype,
        device: Any = "cpu",
    ) -> tuple[torch.Tensor, torch.Tensor, dict[int | None, torch.Tensor]]:
        """Return the tokens, their positions, and an additive mask for each sliding window.

        The length is padded to a `multiple`, with tokens that see only themselves.
        """
        nodes = self.nodes + [(-1, 0)] * (-len(self.nodes) % multiple)
        ancestors = np.eye(len(nodes), dtype=bool)
        for node, (parent, _) in enumerate(nodes):
            if parent >= 0:
                ancestors[node] |= ancestors[parent]
        sees = torch.from_numpy(ancestors).to(device)
        depth = sees.sum(1) - 1

        def mask(window: int | None) -> torch.Tensor:
            near = sees & (depth[:, None] - depth < window) if window else sees
            return torch.zeros_like(near, dtype=dtype).masked_fill_(~near, torch.finfo(dtype).min)

        tokens = torch.tensor([token for _, token in nodes], device=device)
        return tokens, depth, {window: mask(window) for window in windows}


def forests(samples: Iterable[Sample], small: int = SMALL_TREE) -> Iterator[list[Sample]]:
    """Group the samples into batches that each pack into one tree of an efficient size."""
    batch: list[Sample] = []
    size, last = 0, tuple[int, ...]()
    for sample in sorted(samples, key=lambda sample: sample.prompt + sample.tokens):
        whole = sample.prompt + sample.tokens
        shared = common_length(last, whole)
        if shared < len(whole) and size >= min(small + _WORTH_SHARING * shared, _LARGE + shared):
            yield batch
            batch, size, shared = [], 0, 0
        batch.append(sample)
        size, last = size + len(whole) - shared, whole
    if batch:
        yield batch

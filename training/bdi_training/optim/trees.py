"""Packs token sequences as a prefix tree, so that whatever they share is computed once."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch

from bdi_adapters.tokens import common_length
from bdi_training.optim.samples import Sample

# Attention is dense over a tree, so a new one is started after _SMALL tokens. The new tree would
# have to recompute any shared prefix, so each shared token raises that limit by _WORTH_SHARING, up
# to _LARGE plus the prefix.
_SMALL, _WORTH_SHARING, _LARGE = 320, 8, 2048


class Tree:
    """A prefix tree packed as one sequence. A token attends to its ancestors; position is depth."""

    def __init__(self, sequences: Iterable[Sequence[int]]) -> None:
        nodes: dict[tuple[int, int], int] = {}
        self.paths: list[list[int]] = []
        for sequence in sequences:
            path = [-1]
            for token in sequence:
                path.append(nodes.setdefault((path[-1], token), len(nodes)))
            self.paths.append(path[1:])
        self.nodes = list(nodes)

    def inputs(self, model: Any) -> dict[str, Any]:
        sees = torch.eye(len(self.nodes), dtype=torch.bool)
        for node, (parent, _) in enumerate(self.nodes):
            if parent >= 0:
                sees[node] |= sees[parent]
        sees = sees.to(model.device)
        depth = sees.sum(1) - 1

        def mask(window: int | None) -> torch.Tensor:
            near = sees & (depth[:, None] - depth < window) if window else sees
            hidden = torch.zeros_like(near, dtype=model.dtype)
            return hidden.masked_fill_(~near, torch.finfo(model.dtype).min)[None, None]

        window = getattr(model.config, "sliding_window", None)
        kinds = set(getattr(model.config, "layer_types", None) or ())
        masks = {kind: mask(window if kind == "sliding_attention" else None) for kind in kinds}
        return {
            "input_ids": torch.tensor([[token for _, token in self.nodes]], device=model.device),
            "position_ids": depth[None],
            "attention_mask": masks if len(masks) > 1 else [*masks.values(), mask(window)][0],
        }


def forests(samples: Iterable[Sample]) -> Iterator[list[Sample]]:
    """Group the samples into batches that each pack into one tree of an efficient size."""
    batch: list[Sample] = []
    size, last = 0, tuple[int, ...]()
    for sample in sorted(samples, key=lambda sample: sample.prompt + sample.tokens):
        whole = sample.prompt + sample.tokens
        shared = common_length(last, whole)
        if shared < len(whole) and size >= min(_SMALL + _WORTH_SHARING * shared, _LARGE + shared):
            yield batch
            batch, size, shared = [], 0, 0
        batch.append(sample)
        size, last = size + len(whole) - shared, whole
    if batch:
        yield batch

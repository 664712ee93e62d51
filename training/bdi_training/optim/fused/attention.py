"""Attention and its gradient as plain products, which are fast in bfloat16 on a CPU.

Queries are taken in blocks, each with only the keys that it can see. They are [key head,
token * group, dim], where a group is the heads that share a key. `known` holds the keys and then
the values, as [2 * key head, token, dim].
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch.nn.functional import pad

_BLOCK = 64
_MOST_KEPT_KEYS = 640


class Block(NamedTuple):
    rows: slice
    keys: torch.Tensor
    """The positions that some query of the block can see."""
    runs: list[tuple[slice, slice]]
    """The same positions in consecutive runs, each as a slice of the pass and of `keys`."""
    bias: torch.Tensor


def blocks_of(bias: torch.Tensor, group: int, multiple: int) -> list[Block]:
    """Cut an additive mask into blocks, whose numbers of keys are padded to a `multiple`."""
    blocks = []
    for start in range(0, len(bias), _BLOCK):
        part = bias[start : start + _BLOCK]
        keys = (part == 0).any(0).nonzero()[:, 0]
        cuts = [0, *((keys.diff() > 1).nonzero()[:, 0] + 1).tolist(), len(keys)]
        runs = [(slice(int(keys[a]), int(keys[a]) + b - a), slice(a, b)) for a, b in pairwise(cuts)]
        extra = (0, -len(keys) % multiple)
        seen = pad(part[:, keys], extra, value=-torch.inf).repeat_interleave(group, 0)
        rows = slice(start * group, (start + len(part)) * group)
        blocks.append(Block(rows, pad(keys, extra), runs, seen))
    return blocks


Kept = tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]
"""A block's queries, keys, values and attention weights."""


def _weighed(queries: torch.Tensor, known: torch.Tensor, block: Block) -> Kept:
    asking = queries[:, block.rows].contiguous()
    keys, values = known.index_select(1, block.keys).chunk(2)
    return asking, keys, values, torch.bmm(asking, keys.mT).add_(block.bias).softmax(2)


def attend(
    queries: torch.Tensor, known: torch.Tensor, blocks: Sequence[Block]
) -> tuple[torch.Tensor, list[Kept | None]]:
    """Return the output, and each block's intermediates unless they are too large to keep."""
    kept, outputs = list[Kept | None](), []
    for block in blocks:
        _, _, values, weights = made = _weighed(queries, known, block)
        outputs.append(torch.bmm(weights, values))
        kept.append(made if len(block.keys) <= _MOST_KEPT_KEYS else None)
    return torch.cat(outputs, 1), kept


def attention_gradients(
    grad: torch.Tensor,
    queries: torch.Tensor,
    known: torch.Tensor,
    blocks: Sequence[Block],
    kept: Sequence[Kept | None],
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return the gradients of the queries, the keys and the values."""
    of_queries, of_known = [], torch.zeros(known.shape)
    for block, made in zip(blocks, kept, strict=True):
        asking, keys, values, weights = made or _weighed(queries, known, block)
        of_output = grad[:, block.rows].contiguous()
        of_weights = torch.bmm(of_output, values.mT)
        of_scores = torch._softmax_backward_data(of_weights, weights, 2, weights.dtype)
        of_queries.append(torch.bmm(of_scores, keys))
        both = torch.cat(
            [torch.bmm(of_scores.mT, asking), torch.bmm(weights.mT, of_output)]
        ).float()
        for place, own in block.runs:
            of_known[:, place].add_(both[:, own])
    of_keys, of_values = of_known.chunk(2)
    return torch.cat(of_queries, 1), of_keys, of_values

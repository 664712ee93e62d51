"""One decoder layer's forward pass, which returns the function for its backward pass.

The residual stream is float32. The norms' weights are already folded into the projections.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from bdi_training.optim.fused.attention import Block, attend, attention_gradients
from bdi_training.optim.fused.projection import Adapted

Backward = Callable[[torch.Tensor], torch.Tensor]
"""Takes the gradient of a function's output, and returns that of its input."""


class Shared(NamedTuple):
    """What every layer of a pass has in common."""

    dtype: torch.dtype
    epsilon: float
    heads: int
    key_heads: int
    rotation: torch.Tensor  # [token, 1, dim / 2], complex


def normalised(hidden: torch.Tensor, shared: Shared) -> tuple[torch.Tensor, Backward]:
    """Apply RMSNorm with no weight."""
    width = hidden.shape[1]
    scale = torch.linalg.vector_norm(hidden, dim=1, keepdim=True).square_().div_(width)
    scale = scale.add_(shared.epsilon).rsqrt_()
    normal = (hidden * scale).to(shared.dtype)

    def backward(grad: torch.Tensor) -> torch.Tensor:
        grad, exact = grad.float(), normal.float()
        along = (grad * exact).sum(1, keepdim=True)
        return grad.addcmul_(exact, along, value=-1 / width).mul_(scale)

    return normal, backward


def attention_block(
    hidden: torch.Tensor, parts: Sequence[Adapted], blocks: Sequence[Block], shared: Shared
) -> tuple[torch.Tensor, Backward]:
    (project, output), tokens = parts, len(hidden)
    heads, key_heads, dtype = shared.heads, shared.key_heads, shared.dtype
    normal, through_norm = normalised(hidden, shared)
    projected, low = project.forward(normal)
    every = _rotated(projected.float().view(tokens, heads + 2 * key_heads, -1), shared)
    dim = every.shape[2]

    def by_key_head(rows: torch.Tensor, count: int = key_heads) -> torch.Tensor:
        grouped = rows.view(tokens, count, -1).transpose(0, 1)
        return torch.empty(grouped.shape, dtype=dtype).copy_(grouped).view(count, -1, dim)

    def by_token(rows: torch.Tensor) -> torch.Tensor:
        return rows.view(key_heads, tokens, -1).transpose(0, 1)

    queries, known = by_key_head(every[:, :heads]), by_key_head(every[:, heads:], 2 * key_heads)
    attended, kept = attend(queries, known, blocks)
    attended = by_token(attended).reshape(tokens, -1)
    change, low_output = output.forward(attended)

    def backward(grad: torch.Tensor) -> torch.Tensor:
        of_attended = by_key_head(output.backward(grad.to(dtype), attended, low_output))
        found = attention_gradients(of_attended, queries, known, blocks, kept)
        of_every = torch.empty(tokens, heads + 2 * key_heads, dim)
        for part, one in zip(of_every.split([heads, key_heads, key_heads], 1), found, strict=True):
            part.view(tokens, key_heads, -1).copy_(by_token(one))
        of_projected = _rotated(of_every, shared, back=True).view(tokens, -1).to(dtype)
        return through_norm(project.backward(of_projected, normal, low)).add_(grad)

    return change.float().add_(hidden), backward


def _rotated(every: torch.Tensor, shared: Shared, *, back: bool = False) -> torch.Tensor:
    """Apply the rotary embedding, or undo it, to the queries and keys, in place."""
    pairs = every.view(torch.complex64)[:, : shared.heads + shared.key_heads]
    pairs.mul_(shared.rotation.conj() if back else shared.rotation)
    return every


def mlp_block(
    hidden: torch.Tensor, parts: Sequence[Adapted], shared: Shared
) -> tuple[torch.Tensor, Backward]:
    widen, narrow = parts
    normal, through_norm = normalised(hidden, shared)
    both, low = widen.forward(normal)
    gate, up = both.chunk(2, 1)
    sigmoid = gate.sigmoid()
    silu = gate * sigmoid
    product = silu * up
    # `both` becomes the product's derivatives by the gate and by `up`.
    torch.mul(up.sub_(product), sigmoid, out=gate).add_(product)
    up.copy_(silu)
    change, low_product = narrow.forward(product)

    def backward(grad: torch.Tensor) -> torch.Tensor:
        of_product = narrow.backward(grad.to(shared.dtype), product, low_product)
        both.view(len(both), 2, -1).mul_(of_product[:, None])
        return through_norm(widen.backward(both, normal, low)).add_(grad)

    return change.float().add_(hidden), backward

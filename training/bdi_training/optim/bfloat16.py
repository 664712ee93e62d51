"""Trains in bfloat16 on a CPU that multiplies it natively. The adapter stays in float32."""

import time
from functools import cache
from typing import Any

import torch
from transformers import AttentionInterface

ATTENTION = "bdi_bfloat16"
_MOST_UNFUSED_TOKENS = 1280


@cache
def has_fast_bfloat16() -> bool:
    """Time a matrix product to see whether bfloat16 is faster than float32 on this CPU.

    Without native instructions it is several times slower.
    """

    def seconds(dtype: torch.dtype) -> float:
        matrix, times = torch.ones(384, 384, dtype=dtype), []
        for _ in range(8):
            began = time.perf_counter()
            matrix @ matrix
            times.append(time.perf_counter() - began)
        return min(times)

    return seconds(torch.bfloat16) < 0.8 * seconds(torch.float32)


def frozen_in_bfloat16(model: Any) -> None:
    """Cast the frozen weights to bfloat16, but not the buffers: rotary ones need precision."""
    for weight in model.parameters():
        if not weight.requires_grad:
            weight.data = weight.data.bfloat16()


def _attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor,
    *,
    scaling: float | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """Compute attention with plain products, as the fused kernel is slow in bfloat16 on a CPU.

    Plain products keep every layer's attention weights for the backward pass, so a long sequence
    uses the fused kernel in float32 instead. Inputs are [1, head, token, dim]; the output is [1,
    token, head, dim].
    """
    heads, length, dim = query.shape[1:]
    if length > _MOST_UNFUSED_TOKENS and not softcap:
        q, k, v, mask = (part.float() for part in (query, key, value, attention_mask))
        output = torch.nn.functional.scaled_dot_product_attention(
            q, k, v, mask, scale=scaling, enable_gqa=True
        )
        return output.to(query.dtype).transpose(1, 2), None
    grouped = (query[0] * (scaling or dim**-0.5)).reshape(key.shape[1], -1, dim)
    scores = (grouped @ key[0].mT).view(heads, length, length)
    scores = torch.tanh(scores / softcap) * softcap if softcap else scores
    weights = scores.add_(attention_mask[0]).softmax(2).view(key.shape[1], -1, length)
    return (weights @ value[0]).view(1, heads, length, dim).transpose(1, 2), None


AttentionInterface.register(ATTENTION, _attend)

"""Matrix products with weights that are packed for FBGEMM, which torch has on x86.

These operators are private to torch, so `can_pack` tries them before they are used.
"""

from functools import cache
from typing import Any

import torch


class PackedLinear(torch.nn.Module):
    """A linear layer with fp16 weights and fp32 sums, which is fast even for a few rows."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None = None) -> None:
        super().__init__()
        self.packed = torch.ops.quantized.linear_prepack_fp16(weight.detach().contiguous(), bias)

    def __call__(self, inputs: torch.Tensor) -> Any:
        # Overriding `__call__` skips torch's check for hooks, in hundreds of calls a pass.
        return torch.ops.quantized.linear_dynamic_fp16.default(inputs, self.packed)


@cache
def can_pack() -> bool:
    weight, inputs = torch.linspace(-1, 1, 64).view(8, 8), torch.ones(2, 8)
    try:
        return torch.allclose(PackedLinear(weight)(inputs), inputs @ weight.T, atol=1e-2)
    except (AttributeError, RuntimeError):
        return False

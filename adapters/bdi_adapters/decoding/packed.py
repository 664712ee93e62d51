"""Matrix products with weights that are packed for FBGEMM, which torch has on x86.

These operators are private to torch, so `can_pack` tries them before they are used.
"""

import warnings
from functools import cache
from typing import Any

import torch

_INPUT_STEP = 4.5 / 128
# AVX2 adds pairs of products in 16 bits. With weights up to 127, that would overflow too often.
_LARGEST_WEIGHT = 110


class PackedLinear(torch.nn.Module):
    """A linear layer with fp16 weights and fp32 sums, which is fast even for a few rows."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None = None) -> None:
        super().__init__()
        self.packed = torch.ops.quantized.linear_prepack_fp16(weight.detach().contiguous(), bias)

    def __call__(self, inputs: torch.Tensor) -> Any:
        # Overriding `__call__` skips torch's check for hooks, in hundreds of calls a pass.
        return torch.ops.quantized.linear_dynamic_fp16.default(inputs, self.packed)


class Int8Linear:
    """A linear layer in 8-bit integers, for inputs that are normal with a variance of 1.

    The inputs' scale is fixed, so a row's result does not depend on the rest of its batch.
    """

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None = None) -> None:
        scales = weight.abs().amax(1).clamp_min(1e-12) / _LARGEST_WEIGHT
        zeros = torch.zeros(len(weight), dtype=torch.long)
        with warnings.catch_warnings(action="ignore"):  # torch has deprecated quantised tensors.
            rounded = torch.quantize_per_channel(weight.contiguous(), scales, zeros, 0, torch.qint8)
        self.packed = torch.ops.quantized.linear_prepack(rounded, bias)

    def __call__(self, inputs: torch.Tensor) -> Any:
        product = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.default
        return product(inputs, _INPUT_STEP, 128, self.packed)


@cache
def can_pack() -> bool:
    weight, inputs = torch.linspace(-1, 1, 64).view(8, 8), torch.ones(2, 8)
    try:
        return torch.allclose(PackedLinear(weight)(inputs), inputs @ weight.T, atol=1e-2)
    except (AttributeError, RuntimeError):
        return False

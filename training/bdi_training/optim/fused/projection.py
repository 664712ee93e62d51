"""Frozen linear layers that are packed once for both directions, with their LoRA updates."""

from typing import Any, NamedTuple

import torch

from bdi_adapters.decoding.fused_llama import Product
from bdi_adapters.decoding.packed import PackedLinear


def _packed(weight: torch.Tensor, bias: torch.Tensor | None, dtype: torch.dtype) -> Product:
    if dtype == torch.float32:
        return PackedLinear(weight, bias)
    kernels: Any = torch.ops.mkldnn
    weight, added = weight.to(dtype).contiguous(), None if bias is None else bias.to(dtype)
    if not kernels._is_mkldnn_bf16_supported():
        return lambda inputs: torch.nn.functional.linear(inputs, weight, added)
    packed = kernels._reorder_linear_weight(weight, 256)
    return lambda inputs: kernels._linear_pointwise.default(inputs, packed, added, "none", [], "")


class Frozen:
    """A linear layer that takes and gives `dtype`."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, dtype: torch.dtype) -> None:
        self.forward, self.backward = _packed(weight, bias, dtype), _packed(weight.T, None, dtype)


class Adapted(NamedTuple):
    """A frozen layer with a LoRA update, and the tensors that take the update's gradient."""

    frozen: Frozen
    down: torch.Tensor  # [rank, in]
    up: torch.Tensor  # [rank, out]
    down_gradient: torch.Tensor
    up_gradient: torch.Tensor

    def forward(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the output, and the low-rank activations that `backward` needs."""
        low = inputs @ self.down.T
        return self.frozen.forward(inputs).addmm_(low, self.up), low

    def backward(self, grad: torch.Tensor, inputs: torch.Tensor, low: torch.Tensor) -> torch.Tensor:
        """Store the update's gradient, and return that of the inputs."""
        grad_low = grad @ self.up.T
        torch.mm(low.T, grad, out=self.up_gradient)
        torch.mm(grad_low.T, inputs, out=self.down_gradient)
        return self.frozen.backward(grad).addmm_(grad_low, self.down)

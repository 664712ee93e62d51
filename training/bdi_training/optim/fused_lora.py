"""Adds a LoRA layer's update to its output in one matrix product."""

from typing import Any

import torch
from peft.tuners.lora import Linear


def fuse_lora(model: Any) -> None:
    """Replace each LoRA layer's forward, to avoid PEFT's separate scale, add and cast passes."""
    for layer in model.modules():
        if type(layer) is Linear:
            layer.forward = _Fused(layer)  # type: ignore[method-assign,assignment]


class _Fused:
    def __init__(self, layer: Any) -> None:
        self.base, self.scale = layer.base_layer, layer.scaling["default"]
        self.down, self.up = (half["default"].weight for half in (layer.lora_A, layer.lora_B))

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        flat = inputs.reshape(-1, inputs.shape[-1])
        low = torch.nn.functional.linear(flat, self.down.to(flat.dtype))
        output = self.base(flat).addmm_(low, self.up.to(flat.dtype).T, alpha=self.scale)
        return output.view(*inputs.shape[:-1], -1)  # type: ignore[no-any-return]

"""Runs a transformers model on a ragged batch, through transformers' attention interface."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import torch
from transformers import AttentionInterface

from bdi_adapters.decoding.architecture import attention_windows
from bdi_adapters.decoding.attention import Pass, attend
from bdi_adapters.decoding.packed import PackedLinear, can_pack

_NAME = "bdi_ragged"


class RaggedModel(Protocol):
    device: torch.device

    def __call__(self, ragged: Pass, keep: list[int]) -> Any:
        """Run a forward pass, and return the logits at the flat positions in `keep`, if any."""


class TransformersLayers:
    """A `RaggedModel` of any architecture. It changes `model`'s attention and linear layers."""

    def __init__(self, model: Any) -> None:
        self.model, self.device = model, model.device
        self._windows = attention_windows(model.config)
        model.set_attn_implementation(_NAME)
        if model.device.type == "cpu" and can_pack():
            linear = {n: m for n, m in model.named_modules() if type(m) is torch.nn.Linear}
            with ThreadPoolExecutor(torch.get_num_threads()) as pool:
                packed = pool.map(lambda one: PackedLinear(one.weight, one.bias), linear.values())
                for name, layer in zip(linear, packed, strict=True):
                    model.set_submodule(name, layer)

    def __call__(self, ragged: Pass, keep: list[int]) -> Any:
        given = {"input_ids": ragged.tokens, "position_ids": ragged.positions, "use_cache": False}
        given |= {"ragged": ragged, "windows": self._windows}
        if not keep:
            return self.model.base_model(**given)
        return self.model(**given, logits_to_keep=torch.tensor(keep, device=self.device)).logits[0]


def _attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    ragged: Pass,
    windows: list[int | None],
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """Compute attention from [1, head, token, dim] inputs to a [1, token, head, dim] output."""
    if s_aux is not None:
        raise NotImplementedError("attention sinks")
    layer, (_batch, heads, _tokens, dim) = module.layer_idx, query.shape
    queries = (query[0] * (scaling or dim**-0.5)).transpose(0, 1).contiguous()
    both = torch.cat([key, value]).permute(2, 0, 1, 3)
    output = attend(ragged, layer, queries, both, windows[layer], softcap)
    return output.view(1, -1, heads, dim), None


AttentionInterface.register(_NAME, _attend)

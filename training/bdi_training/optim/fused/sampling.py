"""Lets the decoder sample with the trainer's packed weights, so that neither is repacked."""

from functools import partial

import torch
from torch.nn.functional import pad

from bdi_adapters.decoding.fused_llama import FusedLlama, Layer
from bdi_training.optim.fused.model import ROUNDING, FusedModel
from bdi_training.optim.fused.projection import Frozen

_FEW_ROWS = 32


@torch.no_grad()
def follow(decoder: FusedLlama, model: FusedModel) -> None:
    """Make the decoder compute with the model's frozen weights and its adapter as it is now."""
    updates = [group.updates() for group in model.groups]
    decoder.head = partial(_product, model.dtype, model.head, None)
    decoder.layers = [
        Layer._make(
            partial(_product, model.dtype, group.frozen[at], (down[at].T, up[at]))
            for group, (down, up) in zip(model.groups, updates, strict=True)
        )
        for at in range(len(decoder.layers))
    ]


def _product(
    dtype: torch.dtype,
    frozen: Frozen,
    update: tuple[torch.Tensor, torch.Tensor] | None,
    inputs: torch.Tensor,
) -> torch.Tensor:
    rows, inputs = len(inputs), inputs.to(dtype)
    # Most passes of a batch's tail have a few rows, for which finer rounding is worth its kernels.
    if spare := -rows % (ROUNDING[dtype] if rows > _FEW_ROWS else min(ROUNDING[dtype], 4)):
        inputs = pad(inputs, (0, 0, 0, spare))
    output = frozen.forward(inputs)
    if update is not None:
        output.addmm_(inputs @ update[0], update[1])
    return output[:rows].float()

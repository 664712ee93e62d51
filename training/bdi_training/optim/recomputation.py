"""Bounds the memory of a backward pass, by checkpointing only as many layers as a sample needs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from bdi_adapters.decoding.weights import release_memory

KEPT_TOKENS = 448


def make_room_for(tokens: int) -> None:
    """Before a long sample, release freed memory: its tensors fit no gap that short ones left."""
    if tokens > 1.5 * KEPT_TOKENS:
        release_memory()


def recompute_long_samples(model: Any, kept_tokens: int = KEPT_TOKENS) -> None:
    """Make a forward pass keep no more activations than `kept_tokens` tokens have in all layers.

    A shorter sample recomputes nothing. One that is twice as long keeps the upper half of its
    layers, and recomputes the lower half in the backward pass. Each pass decides from its own
    length, so two threads can share the model.
    """
    layers = [one for one in model.modules() if isinstance(one, GradientCheckpointingLayer)]
    for depth, layer in enumerate(reversed(layers), 1):
        most = kept_tokens * len(layers) // depth
        layer.forward = partial(_forward, layer.forward, most)


def _forward(
    forward: Callable[..., Any], most_tokens: int, hidden: torch.Tensor, *args: Any, **kwargs: Any
) -> Any:
    if hidden.shape[1] <= most_tokens or not torch.is_grad_enabled():
        return forward(hidden, *args, **kwargs)
    return checkpoint(partial(forward, **kwargs), hidden, *args, use_reentrant=False)

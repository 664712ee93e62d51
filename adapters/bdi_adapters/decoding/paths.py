"""Loads a model on the fastest decoding path that agrees with transformers' own forward pass."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import torch

from bdi_adapters.backend import Weights
from bdi_adapters.decoding.architecture import (
    can_share_a_pass,
    last_logits,
    logits_agree,
    probe_sequences,
)
from bdi_adapters.decoding.attention import Cache, Pass, SequenceSpan
from bdi_adapters.decoding.batch import Batch
from bdi_adapters.decoding.fused_llama import FusedLlama, can_fuse
from bdi_adapters.decoding.plain_batch import PlainBatch
from bdi_adapters.decoding.ragged_model import RaggedModel, TransformersLayers
from bdi_adapters.decoding.weights import load_merged
from bdi_plugin.extend import BDIError

log = logging.getLogger(__name__)

Layers = Literal["fastest", "swappable", "int8"]
"""With "swappable", a model keeps transformers' modules, so that a trainer can replace them."""


class LoadedModel(NamedTuple):
    config: Any
    generation_config: Any
    ragged: RaggedModel | None
    """The model on a fast path, or None if it needs the general one."""
    module: Any
    """The transformers model, or None if `ragged` has replaced it."""

    def new_batch(self, kept_bytes: int) -> Batch | PlainBatch:
        return Batch(self.ragged, kept_bytes) if self.ragged else PlainBatch(self.module)


def load_for_decoding(weights: Weights, device: str, layers: Layers) -> LoadedModel:
    model = load_merged(weights.base, weights.adapter, device, weights.revision)
    configs = model.config, model.generation_config
    if layers == "int8":
        return LoadedModel(*configs, _in_8_bits(model), None)
    if model.is_backend_compatible() and can_share_a_pass(model):
        expected = last_logits(model, probe_sequences(model))
        fuses = layers == "fastest" and can_fuse(model)
        if fuses and (fused := _checked(FusedLlama, model, expected, model.dtype)):
            return LoadedModel(*configs, fused, None)
        if ragged := _checked(TransformersLayers, model, expected, model.dtype):
            return LoadedModel(*configs, ragged, model)
        model = load_merged(weights.base, weights.adapter, device, weights.revision)
    log.info("This %s model is decoded one sequence at a time", model.config.model_type)
    return LoadedModel(*configs, None, model)


def _in_8_bits(model: Any) -> RaggedModel:
    if not (can_share_a_pass(model) and can_fuse(model)):
        raise BDIError(
            "the int8 back end runs only Llama, Mistral and Qwen2 models, on an x86 CPU; "
            f"use the local back end for this {model.config.model_type} model on {model.device}"
        )
    expected = last_logits(model, probe_sequences(model))
    if not (rounded := _checked(partial(FusedLlama, int8=True), model, expected, torch.int8)):
        raise BDIError("in 8 bits, this model's logits are too far off; use the local back end")
    return rounded


@torch.no_grad()
def _checked(
    path: Callable[[Any], RaggedModel], model: Any, expected: torch.Tensor, dtype: torch.dtype
) -> RaggedModel | None:
    """Put the model on a path. Return it if two passes over several sequences are right."""
    sequences, cache = probe_sequences(model), Cache()
    try:
        ragged = path(model)
        starts = [SequenceSpan(0, 0, tokens[:-2]) for tokens in sequences]
        ragged(Pass(cache, 0, starts, model.device), [])
        ends = [SequenceSpan(0, len(tokens) - 2, tokens[-2:]) for tokens in sequences]
        found = ragged(Pass(cache, 0, ends, model.device), list(range(1, 2 * len(ends), 2)))
    except Exception:
        log.debug("The fast path fails on this model", exc_info=True)
        return None
    return ragged if logits_agree(found, expected, dtype) else None

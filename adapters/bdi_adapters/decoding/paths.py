"""Loads a model on the fastest decoding path that agrees with transformers' own forward pass."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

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

log = logging.getLogger(__name__)


class LoadedModel(NamedTuple):
    config: Any
    generation_config: Any
    ragged: RaggedModel | None
    """The model on a fast path, or None if it needs the general one."""
    module: Any
    """The transformers model, or None if `ragged` has replaced it."""

    def new_batch(self, kept_bytes: int) -> Batch | PlainBatch:
        return Batch(self.ragged, kept_bytes) if self.ragged else PlainBatch(self.module)


def load_for_decoding(weights: Weights, device: str, *, fuse: bool = True) -> LoadedModel:
    """Load a model. Without `fuse`, it keeps transformers' modules, so that they can be swapped."""
    model = load_merged(weights.base, weights.adapter, device, weights.revision)
    configs = model.config, model.generation_config
    if model.is_backend_compatible() and can_share_a_pass(model):
        expected = last_logits(model, probe_sequences(model))
        if fuse and can_fuse(model) and (fused := _checked(FusedLlama, model, expected)):
            return LoadedModel(*configs, fused, None)
        if ragged := _checked(TransformersLayers, model, expected):
            return LoadedModel(*configs, ragged, model)
        model = load_merged(weights.base, weights.adapter, device, weights.revision)
    log.info("This %s model is decoded one sequence at a time", model.config.model_type)
    return LoadedModel(*configs, None, model)


@torch.no_grad()
def _checked(
    path: Callable[[Any], RaggedModel], model: Any, expected: torch.Tensor
) -> RaggedModel | None:
    """Put the model on a path. Return it if two passes over several sequences are right."""
    sequences, dtype, cache = probe_sequences(model), model.dtype, Cache()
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

"""Chooses how a policy computes its logits: the fastest way that agrees with transformers."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from bdi_adapters.decoding.architecture import (
    attention_windows,
    can_share_a_pass,
    last_logits,
    logits_agree,
    probe_sequences,
)
from bdi_adapters.decoding.fused_llama import can_fuse
from bdi_training.optim.bfloat16 import ATTENTION, frozen_in_bfloat16, has_fast_bfloat16
from bdi_training.optim.fused.model import FusedModel
from bdi_training.optim.fused_lora import fuse_lora
from bdi_training.optim.recomputation import recompute_long_samples
from bdi_training.optim.trees import SMALL_TREE, Tree

log = logging.getLogger(__name__)

_FUSED_TREE = 768

Logits = Callable[[Tree, Sequence[int]], torch.Tensor]
"""Returns the float32 logits after the given nodes of a tree."""


class Forward(NamedTuple):
    logits: Logits
    tree_tokens: int
    """How many tokens of unrelated samples to pack into a tree. With 0, no node may be shared."""


def choose_forward(adapted: Any, *, half_precision: bool) -> Forward:
    """Check the ways to run a PEFT model, and prepare it for the best.

    With `half_precision`, a CPU may hold the frozen weights in 16 bits, apart from the model.
    """
    model = adapted.eval().get_base_model()
    lean = half_precision and model.device.type == "cpu"
    expected = last_logits(model, probes := probe_sequences(model))

    def checked(make: Callable[[], Logits], dtype: torch.dtype) -> Logits | None:
        tree = Tree(probes)
        try:
            with torch.no_grad():
                found = (logits := make())(tree, [path[-1] for path in tree.paths])
        except Exception:
            log.debug("A fast path fails on this model", exc_info=True)
            return None
        return logits if logits_agree(found, expected, dtype) else None

    shares = can_share_a_pass(model)
    dtype = torch.bfloat16 if lean and has_fast_bfloat16() else model.dtype
    fuses = shares and lean and can_fuse(model)
    if fuses and (fused := checked(partial(FusedModel, model, dtype), dtype)):
        for weight in model.parameters():
            if not weight.requires_grad:  # Only the adapter is saved, so these can go.
                weight.data = weight.new_empty(0)
        return Forward(fused, _FUSED_TREE)
    packed = shares and checked(lambda: partial(_in_one_pass, model), model.dtype)
    if lean:
        recompute_long_samples(adapted)
    if not packed:
        log.info("This %s model is trained one sample at a time", model.config.model_type)
        return Forward(partial(_one_by_one, model), 0)
    if lean:
        fuse_lora(adapted)
        if dtype == torch.bfloat16 and model.is_backend_compatible():
            usual = model.config._attn_implementation
            model.set_attn_implementation(ATTENTION)
            if checked(lambda: packed, model.dtype):
                frozen_in_bfloat16(model)
            else:
                model.set_attn_implementation(usual)
    return Forward(packed, SMALL_TREE)


def _in_one_pass(model: Any, tree: Tree, keep: Sequence[int]) -> Any:
    windows = attention_windows(model.config) or []
    tokens, positions, masks = tree.padded(1, set(windows), model.dtype, model.device)
    by_kind = {
        "sliding_attention" if window else "full_attention": mask[None, None]
        for window, mask in masks.items()
    }
    output = model(
        input_ids=tokens[None],
        position_ids=positions[None],
        attention_mask=by_kind if len(by_kind) > 1 else next(iter(by_kind.values())),
        logits_to_keep=tokens.new_tensor(keep),
        use_cache=False,
    )
    return output.logits[0].float()


def _one_by_one(model: Any, tree: Tree, keep: Sequence[int]) -> torch.Tensor:
    """Run each path of the tree as an ordinary sequence. `keep` must be in ascending order."""
    found = []
    for path in tree.paths:
        tokens = torch.tensor([[tree.nodes[node][1] for node in path]], device=model.device)
        own = tokens.new_tensor([node - path[0] for node in keep if path[0] <= node <= path[-1]])
        found.append(model(input_ids=tokens, logits_to_keep=own, use_cache=False).logits[0].float())
    return torch.cat(found)

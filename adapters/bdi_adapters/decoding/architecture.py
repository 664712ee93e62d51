"""What the decoder and the trainer assume about a model, and how they check it.

Their fast paths put several sequences into one forward pass. That is wrong for a model with
convolutions, recurrent layers or unusual attention, and usually raises no error. So each fast
path is compared with transformers' own forward pass when the model is loaded.
"""

from collections.abc import Sequence
from typing import Any

import torch

_TOLERANCE = {torch.float32: 0.01, torch.bfloat16: 0.08, torch.int8: 0.25}


def context_of(config: Any) -> int:
    """Return the context length in tokens of the model with this config."""
    return getattr(config.get_text_config(), "max_position_embeddings", None) or 10**9


def attention_windows(config: Any) -> list[int | None] | None:
    """Return each layer's sliding window, or None if some layer is not plain attention."""
    text = config.get_text_config()
    window = getattr(text, "sliding_window", None) or None
    kinds = getattr(text, "layer_types", None) or ["sliding_attention"] * text.num_hidden_layers
    if set(kinds) - {"full_attention", "sliding_attention"}:
        return None
    return [window if kind == "sliding_attention" else None for kind in kinds]


def rotary_switch(config: Any) -> int | None:
    """Return the length beyond which all positions are encoded differently, as in LongRoPE.

    Sequences on either side of it cannot share a pass, and a cache does not survive crossing it.
    """
    text = config.get_text_config()
    given = getattr(text, "rope_parameters", None) or {}
    for rope in [given, *(one for one in given.values() if isinstance(one, dict))]:
        if rope.get("rope_type") in ("longrope", "dynamic") or "long_mscale" in rope:
            return rope.get("original_max_position_embeddings") or context_of(config)
    return None


def can_share_a_pass(model: Any) -> bool:
    """Whether the model's structure allows several sequences in one row of tokens."""
    return (
        attention_windows(model.config) is not None
        and rotary_switch(model.config) is None
        and not any(isinstance(module, torch.nn.Conv1d) for module in model.modules())
    )


def probe_sequences(model: Any) -> list[list[int]]:
    """Return three short sequences of tokens for a check. The first two start alike."""
    size = model.config.get_text_config().vocab_size
    tokens = [(101 + 37 * at) % min(size, 4000) for at in range(24)]
    return [tokens[:12], tokens[:6] + tokens[12:17], tokens[17:]]


@torch.no_grad()
def last_logits(model: Any, sequences: Sequence[Sequence[int]]) -> torch.Tensor:
    """Return the logits after each sequence, from a forward pass of its own."""
    rows = (torch.tensor([tokens], device=model.device) for tokens in sequences)
    return torch.stack([model(row, use_cache=False).logits[0, -1].float() for row in rows])


def logits_agree(found: torch.Tensor, expected: torch.Tensor, dtype: torch.dtype) -> bool:
    """Whether two sets of logits differ by no more than rounding in `dtype` explains."""
    found, expected = (one.float() - one.float().mean(1, keepdim=True) for one in (found, expected))
    return bool(((found - expected).norm(dim=1) <= _TOLERANCE[dtype] * expected.norm(dim=1)).all())

"""Runs a PEFT model's layers as one autograd function, with the same weights and gradients.

Autograd and PEFT spend more time between a small model's matrix products than in them. Here the
projections that read the same input are one product, and only what LoRA needs is kept or derived.
"""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from peft.tuners.lora import Linear
from torch.nn.functional import pad

from bdi_adapters.decoding.architecture import attention_windows
from bdi_adapters.decoding.fused_llama import paired
from bdi_training.optim.fused.attention import blocks_of
from bdi_training.optim.fused.layer import Backward, Shared, attention_block, mlp_block, normalised
from bdi_training.optim.fused.projection import Adapted, Frozen
from bdi_training.optim.trees import Tree

KEPT_TOKENS = 1024
"""A longer pass keeps the activations of its upper layers only, and computes the others twice."""

# oneDNN compiles a kernel for each shape, so lengths are rounded up to a multiple of this.
ROUNDING = {torch.bfloat16: 16, torch.float32: 1}
# Each group of projections that read the same input, with the norm that comes before them.
_GROUPS = {
    ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"): "input_layernorm",
    ("self_attn.o_proj",): None,
    ("mlp.gate_proj", "mlp.up_proj"): "post_attention_layernorm",
    ("mlp.down_proj",): None,
}


class _Group:
    """One group of projections, in every layer."""

    def __init__(
        self, layers: Sequence[Any], names: Sequence[str], norm: str | None, dtype: torch.dtype
    ) -> None:
        self.dtype, self._attention = dtype, layers[0].self_attn
        self.parts = {name: [attrgetter(name)(layer) for layer in layers] for name in names}
        for one in (one for part in self.parts.values() for one in part):
            if type(one) is not Linear or one.lora_variant or one.lora_bias["default"]:
                raise NotImplementedError("every projection needs a plain LoRA update")
        self.norms = None
        if norm:
            self.norms = torch.stack([getattr(layer, norm).weight for layer in layers])[:, None]
        self.frozen = [self._frozen(at) for at in range(len(layers))]

    def _frozen(self, at: int) -> Frozen:
        bases = {name: part[at].base_layer for name, part in self.parts.items()}
        weight = torch.cat([self._arranged(name, one.weight) for name, one in bases.items()])
        biases = [
            self._arranged(n, b.bias[:, None]) for n, b in bases.items() if b.bias is not None
        ]
        weight = weight if self.norms is None else weight * self.norms[at]
        return Frozen(weight, torch.cat(biases)[:, 0] if biases else None, self.dtype)

    def _arranged(self, name: str, rows: torch.Tensor) -> torch.Tensor:
        """Order and scale a projection's output rows as `attention_block` expects."""
        if name.endswith(("q_proj", "k_proj")):
            rows = paired(rows, self._attention.head_dim)
        return rows * self._attention.scaling if name.endswith("q_proj") else rows

    def updates(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the group as one LoRA update for each layer, through which gradients flow."""
        downs, ups = [], []
        for name, part in self.parts.items():
            down = torch.stack([one.lora_A["default"].weight for one in part])
            scales = torch.tensor([one.scaling["default"] for one in part])[:, None, None]
            downs.append(
                (down * (scales if self.norms is None else scales * self.norms)).to(self.dtype)
            )
            up = torch.cat([one.lora_B["default"].weight for one in part]).to(self.dtype)
            ups.append(self._arranged(name, up).view(len(part), -1, up.shape[1]))
        rank, last = ups[0].shape[2], len(ups) - 1
        blocks = [pad(up, (at * rank, (last - at) * rank)) for at, up in enumerate(ups)]
        return torch.cat(downs, 1), torch.cat(blocks, 1).mT


class FusedModel:
    """Computes a tree's logits. It has its own copy of `model`'s frozen weights, in `dtype`."""

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        body, self.config, self.dtype = model.model, model.config, dtype
        self.embeddings, self.rotary = body.embed_tokens.weight.data.to(dtype), body.rotary_emb
        self.groups = [_Group(body.layers, *group, dtype) for group in _GROUPS.items()]
        self.head = Frozen(model.lm_head.weight * body.norm.weight, None, dtype)
        self.windows = attention_windows(model.config) or []

    def __call__(self, tree: Tree, keep: Sequence[int]) -> torch.Tensor:
        updates = [half for group in self.groups for half in group.updates()]
        run: Any = _Pass.apply
        logits: torch.Tensor = run(self, tree, keep, torch.is_grad_enabled(), *updates)
        return logits


class _Pass(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, model: FusedModel, tree: Tree, keep: list[int], learns: bool, *updates: Any
    ) -> torch.Tensor:
        config, rounding = model.config, ROUNDING[model.dtype]
        tokens, positions, biases = tree.padded(rounding, set(model.windows), model.dtype)
        hidden = model.embeddings[tokens].float()
        cos, sin = (h[0, :, None].chunk(2, 2)[0] for h in model.rotary(hidden, positions[None]))
        heads = config.num_attention_heads, config.num_key_value_heads
        shared = Shared(model.dtype, config.rms_norm_eps, *heads, torch.complex(cos, sin))
        blocks = {w: blocks_of(bias, heads[0] // heads[1], rounding) for w, bias in biases.items()}
        ctx.gradients = [torch.empty(one.shape, dtype=one.dtype) for one in updates]
        ctx.backwards, depth = [], len(model.windows)
        rows = torch.tensor([*keep, *[0] * (-len(keep) % rounding)])

        def run(block: Callable[[torch.Tensor], tuple[torch.Tensor, Backward]], kept: bool) -> Any:
            given, (output, backward) = hidden, block(hidden)
            if learns:
                ctx.backwards.append(backward if kept else partial(_recomputed, block, given))
            return output

        for at, window in enumerate(model.windows):
            parts = [
                Adapted(
                    group.frozen[at],
                    *(one[at] for one in updates[2 * n : 2 * n + 2]),
                    *(one[at] for one in ctx.gradients[2 * n : 2 * n + 2]),
                )
                for n, group in enumerate(model.groups)
            ]
            kept = len(tokens) * (depth - at) <= KEPT_TOKENS * depth
            attention = partial(
                attention_block, parts=parts[:2], blocks=blocks[window], shared=shared
            )
            hidden = run(attention, kept)
            if at == depth - 1:  # Nothing reads the other positions from here on.
                hidden = run(partial(_selected, rows), True)
            hidden = run(partial(mlp_block, parts=parts[2:], shared=shared), kept)
        hidden = run(partial(normalised, shared=shared), True)
        ctx.head, ctx.rows, ctx.dtype = model.head, len(rows), model.dtype
        return model.head.forward(hidden)[: len(keep)].float()

    @staticmethod
    def backward(ctx: Any, *given: torch.Tensor) -> tuple[Any, ...]:
        grad = torch.empty(ctx.rows, given[0].shape[1], dtype=ctx.dtype)
        grad[: len(given[0])], grad[len(given[0]) :] = given[0], 0
        grad = ctx.head.backward(grad)
        while ctx.backwards:
            grad = ctx.backwards.pop()(grad)
        return None, None, None, None, *ctx.gradients


def _recomputed(block: Any, hidden: torch.Tensor, grad: torch.Tensor) -> Any:
    return block(hidden)[1](grad)


def _selected(rows: torch.Tensor, hidden: torch.Tensor) -> tuple[torch.Tensor, Backward]:
    shape = hidden.shape
    return hidden[rows], lambda grad: torch.zeros(shape).index_add_(0, rows, grad)

"""A Llama-type model's forward pass in few operations, for decoding on an x86 CPU.

With a few tokens in a pass, calling an operation costs about as much as its arithmetic. So the
projections that read the same input are one product, and the norms' weights are folded into them.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.nn.functional import rms_norm, silu

from bdi_adapters.decoding.architecture import attention_windows
from bdi_adapters.decoding.attention import Pass, attend
from bdi_adapters.decoding.packed import Int8Linear, PackedLinear, can_pack

_FAMILIES = ("llama", "mistral", "qwen2")

Product = Callable[[torch.Tensor], torch.Tensor]


class Layer(NamedTuple):
    """A layer's four matrix products."""

    attention: Product
    output: Product
    gate_and_up: Product
    down: Product


def can_fuse(model: Any) -> bool:
    fits = model.config.model_type in _FAMILIES and model.config.hidden_act == "silu"
    return fits and model.device.type == "cpu" and can_pack()


class FusedLlama:
    """A `RaggedModel` with its own copy of `model`'s weights.

    With `int8`, the layers that read the residual stream multiply in 8 bits. A few of the stream's
    features are far larger than the rest, so it is first turned by a random rotation, which spreads
    them out (QuaRot, arXiv 2404.00456). The rotation is folded into the weights.
    """

    def __init__(self, model: Any, int8: bool = False) -> None:
        body, config = model.model, model.config
        self.device, self._epsilon = model.device, config.rms_norm_eps
        self._embeddings, self._rotary = body.embed_tokens.weight, body.rotary_emb
        self._heads, self._dim = config.num_attention_heads, body.layers[0].self_attn.head_dim
        self._key_heads, self._windows = config.num_key_value_heads, attention_windows(config) or []
        self._turn = _random_rotation(config.hidden_size) if int8 else None
        # Taking the same from every logit changes no probability, and leaves less to round.
        logits = _with_bias(model.lm_head)
        logits = logits - logits.mean(0) if int8 else logits
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            head = pool.submit(_reading, logits, body.norm.weight, self._turn)
            self.layers = list(pool.map(partial(_layer, turn=self._turn), body.layers))
            self.head: Product = head.result()

    def __call__(self, ragged: Pass, keep: list[int]) -> Any:
        hidden, heads, dim = self._embeddings[ragged.tokens[0]], self._heads, self._dim
        size, turned = hidden.shape[1:], heads + self._key_heads
        cos, sin = (half[0, :, None, : dim // 2] for half in self._rotary(hidden, ragged.positions))
        rotation = torch.complex(cos, sin)
        hidden = hidden if self._turn is None else hidden @ self._turn
        for index, layer in enumerate(self.layers):
            tokens = len(hidden)
            all_heads = layer.attention(rms_norm(hidden, size, eps=self._epsilon))
            all_heads.view(torch.complex64).view(tokens, -1, dim // 2)[:, :turned].mul_(rotation)
            all_heads = all_heads.view(tokens, -1, dim)
            both = all_heads[:, heads:].view(tokens, 2, -1, dim)
            attended = attend(ragged, index, all_heads[:, :heads], both, self._windows[index])
            if layer is self.layers[-1]:  # Only the cache needs the other positions.
                if not keep:
                    return None
                hidden, attended = hidden[keep], attended[keep]
            hidden += layer.output(attended)
            gate, up = layer.gate_and_up(rms_norm(hidden, size, eps=self._epsilon)).chunk(2, 1)
            hidden += layer.down(silu(gate).mul_(up))
        return self.head(rms_norm(hidden, size, eps=self._epsilon))


def _layer(layer: Any, turn: torch.Tensor | None) -> Layer:
    attention, mlp = layer.self_attn, layer.mlp
    query, key, value = map(_with_bias, (attention.q_proj, attention.k_proj, attention.v_proj))
    query, key = (paired(rows, attention.head_dim) for rows in (query, key))
    all_heads = torch.cat([query * attention.scaling, key, value])
    gate_and_up = torch.cat([_with_bias(mlp.gate_proj), _with_bias(mlp.up_proj)])
    return Layer(
        _reading(all_heads, layer.input_layernorm.weight, turn),
        _writing(_with_bias(attention.o_proj), turn),
        _reading(gate_and_up, layer.post_attention_layernorm.weight, turn),
        _writing(_with_bias(mlp.down_proj), turn),
    )


def paired(rows: torch.Tensor, head_dim: int) -> torch.Tensor:
    """Interleave each head's two halves, so that the rotary embedding is a complex product."""
    halves = rows.view(-1, 2, head_dim // 2, rows.shape[1])
    return halves.transpose(1, 2).reshape(rows.shape)


def _with_bias(linear: Any) -> torch.Tensor:
    """Return a layer's weights with its bias as one more column."""
    bias = linear.weight.new_zeros(len(linear.weight)) if linear.bias is None else linear.bias
    return torch.cat([linear.weight, bias[:, None]], 1)


def _random_rotation(size: int) -> torch.Tensor:
    normal = torch.randn(size, size, generator=torch.Generator().manual_seed(0))
    rotation: torch.Tensor = torch.linalg.qr(normal).Q.contiguous()
    return rotation


def _reading(
    rows: torch.Tensor, norm: torch.Tensor, turn: torch.Tensor | None
) -> PackedLinear | Int8Linear:
    """Pack a layer whose input is the residual stream, after a norm with these weights."""
    weight, bias = rows[:, :-1] * norm, _bias(rows)
    return PackedLinear(weight, bias) if turn is None else Int8Linear(weight @ turn, bias)


def _writing(rows: torch.Tensor, turn: torch.Tensor | None) -> PackedLinear:
    """Pack a layer whose output is added to the residual stream."""
    rows = rows if turn is None else turn.T @ rows
    return PackedLinear(rows[:, :-1], _bias(rows))


def _bias(rows: torch.Tensor) -> torch.Tensor | None:
    return rows[:, -1].clone() if rows[:, -1].any() else None

"""Causal attention and its gradient as plain products, which are fast in bfloat16 on a CPU.

Queries are taken in blocks, so that little is computed above the diagonal. They are
[key head, token * group, dim], where a group is the heads that share a key. Keys and values are
[key head, token, dim].
"""

from collections.abc import Iterator

import torch

_BLOCK = 96
_MOST_KEPT_TOKENS = 768


def _weights(
    queries: torch.Tensor, keys: torch.Tensor, bias: torch.Tensor
) -> Iterator[torch.Tensor]:
    tokens, group = len(bias), queries.shape[1] // len(bias)
    for start in range(0, tokens, _BLOCK):
        end = min(start + _BLOCK, tokens)
        scores = (
            queries[:, start * group : end * group].contiguous() @ keys[:, :end].contiguous().mT
        )
        scores.view(len(keys), -1, group, end).add_(bias[start:end, None, :end])
        yield scores.softmax(2)


def attend(
    queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, bias: torch.Tensor
) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """Return the output, and the attention weights unless they are too large to keep."""
    kept, outputs = [], []
    for weights in _weights(queries, keys, bias):
        outputs.append(weights @ values[:, : weights.shape[2]].contiguous())
        kept += [weights] if len(bias) <= _MOST_KEPT_TOKENS else []
    return torch.cat(outputs, 1), kept


def attention_gradients(
    grad: torch.Tensor,
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    bias: torch.Tensor,
    kept: list[torch.Tensor],
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return the gradients of the queries, the keys and the values."""
    of_queries, first = [], 0
    of_keys, of_values = torch.zeros(2, *keys.shape)
    for weights in kept or _weights(queries, keys, bias):
        rows, end = slice(first, first := first + weights.shape[1]), weights.shape[2]
        of_output = grad[:, rows].contiguous()
        of_values[:, :end] += weights.mT @ of_output
        of_weights = of_output @ values[:, :end].contiguous().mT
        of_scores = torch._softmax_backward_data(of_weights, weights, 2, weights.dtype)
        of_queries.append(of_scores @ keys[:, :end].contiguous())
        of_keys[:, :end] += of_scores.mT @ queries[:, rows].contiguous()
    return torch.cat(of_queries, 1), of_keys, of_values

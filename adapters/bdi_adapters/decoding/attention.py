"""Attention over a ragged batch.

The model sees one flat row of tokens, so its linear layers do no work on padding. Only attention
knows which sequence a token belongs to. A prefix that sequences share is stored and read once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import torch
from torch.nn.functional import scaled_dot_product_attention


class Cache:
    """The KV cache, by layer: one shared prefix, and a row for the rest of each sequence."""

    def __init__(self) -> None:
        self.prefix: list[int] = []
        self.namespace = ""
        """The tenant whose prompt the prefix came from. No other may use it."""
        self.shared: dict[int, torch.Tensor] = {}  # [key or value, head, position, dim]
        self.own: dict[int, torch.Tensor] = {}  # [key or value, row, head, position, dim]

    def reserve(self, layer: int, rows: int, length: int, like: torch.Tensor) -> torch.Tensor:
        """Return a layer's rows, grown to this size if needed. `like` is [head, position, dim]."""
        old = self.own.get(layer)
        if old is not None and old.shape[1] >= rows and old.shape[3] >= length:
            return old
        had_rows, had_length = (0, 0) if old is None else (old.shape[1], old.shape[3])
        rows = had_rows if rows <= had_rows else 1 << (rows - 1).bit_length()
        length = had_length if length <= had_length else length + 96
        grown = like.new_zeros(2, rows, like.shape[0], length, like.shape[2])
        if old is not None:
            grown[:, :had_rows, :, :had_length] = old
        self.own[layer] = grown
        return grown

    def copy(self, source: int, target: int, length: int) -> None:
        for layer, own in self.own.items():
            own = self.reserve(layer, max(source, target) + 1, length, own[0, 0])
            own[:, target, :, :length] = own[:, source, :, :length]

    def share(self, tokens: list[int], kept: int) -> None:
        """Make `tokens` the shared prefix: `kept` from the old prefix, and the rest from row 0."""
        for layer, own in self.own.items():
            old = [self.shared[layer][:, :, :kept]] if kept else []
            self.shared[layer] = torch.cat([*old, own[:, 0, :, : len(tokens) - kept]], dim=2)
        self.prefix = tokens
        self.own.clear()


@dataclass(frozen=True)
class SequenceSpan:
    """The tokens that one sequence feeds into a forward pass, and their position."""

    shared: int
    """How many tokens of the shared prefix the sequence starts with."""
    cached: int
    """How many tokens after those are already in its cache row."""
    tokens: Sequence[int]


class Pass:
    """The inputs and indexes of one forward pass, over the spans of consecutive cache rows."""

    def __init__(
        self, cache: Cache, first_row: int, spans: Sequence[SequenceSpan], device: torch.device
    ) -> None:
        self.cache, self.spans = cache, spans
        self.starts = [0, *accumulate(len(span.tokens) for span in spans)]
        self.rows = slice(first_row, first_row + len(spans))
        self.width = max(len(span.tokens) for span in spans)
        self.length = max(span.cached + len(span.tokens) for span in spans)
        self.prefix = max(span.shared for span in spans)
        places = [(row, at) for row, span in enumerate(spans) for at in range(len(span.tokens))]
        self.row, self.at = torch.tensor(places, device=device).unbind(1)
        self.shared = torch.tensor([span.shared for span in spans], device=device)
        self.cached = torch.tensor([span.cached for span in spans], device=device)
        self.slot = self.cached[self.row] + self.at
        self.tokens = torch.tensor([[t for span in spans for t in span.tokens]], device=device)
        self.positions = (self.shared[self.row] + self.slot)[None]
        # On a CPU, padding costs more than a call for each row. A shared prefix is read only once.
        self.row_by_row = len(spans) == 1 or (device.type == "cpu" and not self.prefix)
        self._masks: dict[int | None, torch.Tensor] = {}
        self._biases: dict[int | None, list[torch.Tensor]] = {}

    def biases(self, window: int | None, group: int, dtype: torch.dtype) -> list[torch.Tensor]:
        """Return each row's additive mask, with a line for each query of a group of heads."""
        if window not in self._biases:
            hidden = self.hidden(window)[:, 0, 0]
            bias = torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)
            self._biases[window] = [
                bias[
                    row, : len(span.tokens), : span.shared + span.cached + len(span.tokens)
                ].repeat_interleave(group, 0)
                for row, span in enumerate(self.spans)
            ]
        return self._biases[window]

    def hidden(self, window: int | None) -> torch.Tensor:
        """Return the mask of keys hidden from each query, as [row, 1, 1, query, key position].

        The key positions are the shared prefix's, followed by the row's own.
        """
        if window not in self._masks:
            device = self.tokens.device
            shared = self.shared[:, None, None]
            query = (
                shared
                + self.cached[:, None, None]
                + torch.arange(self.width, device=device)[:, None]
            )
            prefix = torch.arange(self.prefix, device=device)
            key = torch.cat(
                [
                    torch.where(prefix < shared, prefix, torch.iinfo(torch.int32).max),
                    shared + torch.arange(self.length, device=device),
                ],
                dim=2,
            )
            hidden = key > query
            if window:
                hidden |= key <= query - window
            self._masks[window] = hidden[:, None, None]
        return self._masks[window]


def attend(
    ragged: Pass,
    layer: int,
    queries: torch.Tensor,
    keys_and_values: torch.Tensor,
    window: int | None,
    softcap: float | None = None,
) -> torch.Tensor:
    """Cache a layer's new keys and values, and return its attention output as [token, features].

    `queries` are [token, head, dim], and are already scaled. `keys_and_values` are
    [token, key or value, head, dim].
    """
    like = keys_and_values[:, 0].transpose(0, 1)
    own = ragged.cache.reserve(layer, ragged.rows.stop, ragged.length, like)[:, ragged.rows]
    if len(ragged.spans) == 1:
        own[:, 0, :, ragged.length - ragged.width : ragged.length] = keys_and_values.permute(
            1, 2, 0, 3
        )
    else:
        own[:, ragged.row, :, ragged.slot] = keys_and_values
    if ragged.row_by_row and not softcap:
        return _row_by_row(ragged, layer, queries, own, window)
    return _padded(ragged, layer, queries, own[:, :, :, : ragged.length], window, softcap)


def _row_by_row(
    ragged: Pass, layer: int, queries: torch.Tensor, own: torch.Tensor, window: int | None
) -> torch.Tensor:
    tokens, heads, dim = len(queries), own.shape[2], own.shape[4]
    group, outputs = queries.shape[1] // heads, []
    # The heads that share a key become further queries of one head.
    grouped = queries.view(tokens, heads, -1).transpose(0, 1).reshape(1, heads, -1, dim)
    biases = ragged.biases(window, group, queries.dtype)
    for row, (start, end) in enumerate(pairwise(ragged.starts)):
        known = own[:, row : row + 1, :, : ragged.spans[row].cached + end - start]
        if ragged.prefix:
            known = torch.cat([ragged.cache.shared[layer][:, None, :, : ragged.prefix], known], 3)
        asking = grouped[:, :, start * group : end * group]
        keys, values = known
        outputs.append(scaled_dot_product_attention(asking, keys, values, biases[row], scale=1))
    output = outputs[0] if len(outputs) == 1 else torch.cat(outputs, 2)
    return output.reshape(heads, tokens, -1).transpose(0, 1).reshape(tokens, -1)


def _padded(
    ragged: Pass,
    layer: int,
    flat: torch.Tensor,
    own: torch.Tensor,
    window: int | None,
    softcap: float | None,
) -> torch.Tensor:
    _, rows, heads, _, dim = own.shape
    group = flat.shape[1] // heads
    even = len(flat) == rows * ragged.width
    if not even:
        padded = flat.new_zeros(rows, ragged.width, heads * group, dim)
        padded[ragged.row, ragged.at] = flat
        flat = padded
    queries = flat.reshape(rows, ragged.width, heads, group, dim).permute(0, 2, 3, 1, 4)
    queries = queries.reshape(rows, heads, -1, dim)

    scores = queries @ own[0].transpose(2, 3)
    if ragged.prefix:
        shared = ragged.cache.shared[layer][:, :, : ragged.prefix]
        scores = torch.cat([_across_rows(queries, shared[0].transpose(1, 2)), scores], dim=3)
    if softcap:
        scores = torch.tanh(scores / softcap) * softcap
    scores.view(rows, heads, group, ragged.width, -1).masked_fill_(
        ragged.hidden(window), torch.finfo(scores.dtype).min
    )
    weights = scores.softmax(3, dtype=torch.float32).to(flat.dtype)
    output = weights[..., ragged.prefix :] @ own[1]
    if ragged.prefix:
        output += _across_rows(weights[..., : ragged.prefix], shared[1])

    output = output.view(rows, heads * group, ragged.width, dim).transpose(1, 2)
    output = output if even else output[ragged.row, ragged.at]
    return output.reshape(-1, heads * group * dim)


def _across_rows(each: torch.Tensor, shared: torch.Tensor) -> torch.Tensor:
    """Multiply [row, head, m, n] by [head, n, k], without copying `shared` for every row."""
    rows, heads, m, n = each.shape
    product = each.transpose(0, 1).reshape(heads, rows * m, n) @ shared
    return product.view(heads, rows, m, -1).transpose(0, 1)

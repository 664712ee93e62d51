"""A prefix KV cache, so that a transcript's next line needs to prefill only its new tokens."""

from dataclasses import dataclass

import torch

from bdi_adapters.tokens import common_length


@dataclass(eq=False)
class _Entry:
    namespace: str
    tokens: list[int]
    layers: dict[int, torch.Tensor]  # [key or value, head, position, dim]

    @property
    def size(self) -> int:
        return sum(layer.nbytes for layer in self.layers.values())


class KeptPrefixes:
    """An LRU cache of finished sequences' keys and values. Tenants never share entries."""

    def __init__(self, most_bytes: int) -> None:
        self.most_bytes = most_bytes
        self._sizes: dict[_Entry, int] = {}

    def longest(self, namespace: str, tokens: list[int]) -> tuple[int, dict[int, torch.Tensor]]:
        """Return the length of the longest cached prefix of `tokens`, and its entry's layers."""
        own = (entry for entry in self._sizes if entry.namespace == namespace)
        found = [(common_length(entry.tokens, tokens), entry.layers) for entry in own]
        return max(found, key=lambda pair: pair[0], default=(0, {}))

    def keep(self, namespace: str, tokens: list[int], layers: dict[int, torch.Tensor]) -> None:
        """Cache a sequence, replacing any of the tenant's entries that are prefixes of it."""
        for old in list(self._sizes):
            if old.namespace == namespace and tokens[: len(old.tokens)] == old.tokens:
                del self._sizes[old]
        entry = _Entry(namespace, tokens, layers)
        self._sizes[entry] = entry.size
        while sum(self._sizes.values()) > self.most_bytes:
            del self._sizes[next(iter(self._sizes))]

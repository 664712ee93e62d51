"""A prefix KV cache, so that a transcript's next line needs to prefill only its new tokens."""

from dataclasses import dataclass
from functools import cached_property

import torch

from bdi_adapters.tokens import common_length


@dataclass(eq=False)
class Kept:
    namespace: str
    tokens: list[int]
    layers: dict[int, torch.Tensor]  # [key or value, head, position, dim]
    foreseen: torch.Tensor | None = None
    """If `tokens` end in a draft of the next line, the logits before and after each of those."""

    @cached_property
    def certain(self) -> list[int]:
        """The tokens without that draft."""
        drafted = 0 if self.foreseen is None else len(self.foreseen) - 1
        return self.tokens[: len(self.tokens) - drafted]

    @property
    def size(self) -> int:
        held = [*self.layers.values(), self.foreseen]
        return sum(tensor.nbytes for tensor in held if tensor is not None)


class KeptPrefixes:
    """An LRU cache of finished sequences' keys and values. Tenants never share entries."""

    def __init__(self, most_bytes: int) -> None:
        self.most_bytes = most_bytes
        self._sizes: dict[Kept, int] = {}

    def longest(self, namespace: str, tokens: list[int]) -> tuple[int, dict[int, torch.Tensor]]:
        """Return the length of the longest cached prefix of `tokens`, and its entry's layers."""
        own = (entry for entry in self._sizes if entry.namespace == namespace)
        found = [(common_length(entry.tokens, tokens), entry.layers) for entry in own]
        return max(found, key=lambda pair: pair[0], default=(0, {}))

    def foreseen(self, namespace: str, prompt: list[int]) -> Kept | None:
        """Return the entry that has the logits which follow this very prompt, if there is one."""
        own = (e for e in reversed(self._sizes) if e.namespace == namespace and e.certain == prompt)
        return next((entry for entry in own if entry.foreseen is not None), None)

    def keep(
        self,
        namespace: str,
        tokens: list[int],
        layers: dict[int, torch.Tensor],
        foreseen: torch.Tensor | None = None,
    ) -> None:
        """Cache a sequence, replacing any of the tenant's entries that are prefixes of it."""
        for old in list(self._sizes):
            if old.namespace == namespace and tokens[: len(old.certain)] == old.certain:
                del self._sizes[old]
        entry = Kept(namespace, tokens, layers, foreseen)
        self._sizes[entry] = entry.size
        while sum(self._sizes.values()) > self.most_bytes:
            del self._sizes[next(iter(self._sizes))]

"""Back ends that sample from the policy as it is at each step."""

import secrets
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from peft.tuners.lora import LoraLayer

from bdi_adapters.backend import Backend, Weights
from bdi_adapters.decoding.engine import Engine
from bdi_adapters.decoding.fused_llama import FusedLlama
from bdi_adapters.decoding.weights import release_threads
from bdi_adapters.extras import require
from bdi_training.optim.fused.sampling import follow
from bdi_training.optim.policy import LoraPolicy


class LocalDecoder(Engine):
    """The serving decoder, sampling from the policy's current weights.

    The adapter stays unmerged, so the base weights need not be repacked after each step.
    """

    constrained = True

    def __init__(self, policy: LoraPolicy) -> None:
        self._fused = policy.fused
        self._layers = "fastest" if policy.fused else "swappable"
        super().__init__(Weights(policy.base, policy.revision), device=policy.device)
        policy.grammars = self._grammars
        if (model := self._model.module) is None:
            return
        for name, layer in policy.model.get_base_model().named_modules():
            if isinstance(layer, LoraLayer):
                model.set_submodule(name, _Adapted(model.get_submodule(name), layer))

    def current(self) -> Backend:
        if self._fused and isinstance(self._model.ragged, FusedLlama):
            follow(self._model.ragged, self._fused)
        # Drop the caches, which were computed with the previous step's weights.
        self._batch = self._model.new_batch(self._kept_bytes)
        release_threads()
        return self


class _Adapted(torch.nn.Module):
    def __init__(self, base: Any, layer: Any) -> None:
        super().__init__()
        down, up = (half["default"].weight.data for half in (layer.lora_A, layer.lora_B))
        self.parts = (base, down.T, up.T, layer.scaling["default"])

    def __call__(self, inputs: torch.Tensor) -> Any:
        base, down, up, scale = self.parts
        change = inputs.to(down.dtype) @ down @ up
        return base(inputs).add_(change, alpha=scale)


class VllmDecoder:
    """Samples on vLLM servers, which must see `folder` at the same path.

    Each step's adapter is saved there under a new name.
    """

    constrained = False

    def __init__(self, policy: LoraPolicy, urls: Sequence[str], folder: Path) -> None:
        require("serve", "Sampling on vLLM")
        self.policy, self.urls, self.folder = policy, urls, folder

    def current(self) -> Backend:
        from bdi_adapters.servers.vllm import Replicas

        policy, name = self.policy, f"bdi-training-{secrets.token_hex(6)}"
        shutil.rmtree(self.folder, ignore_errors=True)
        policy.save(self.folder / name)
        weights = Weights(policy.base, policy.revision, self.folder / name, name)
        return Replicas(weights, urls=self.urls)

"""Loads a model for decoding: adapter merged in, and weights laid out for the processor."""

import ctypes
import gc
import platform
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from peft import PeftModel
from transformers import AutoModelForCausalLM

from bdi_adapters.decoding import attention
from bdi_plugin.extend import BDIError

# transformers patches torch globally while it loads.
_LOADING = threading.Lock()


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def load_base(base: str, device: str, revision: str | None = None) -> Any:
    """Load the base model, in float32 on a CPU and in bfloat16 on a GPU."""
    dtype = torch.float32 if device == "cpu" else torch.bfloat16
    try:
        model: Any = AutoModelForCausalLM.from_pretrained(base, dtype=dtype, revision=revision)
    except (OSError, ValueError) as error:
        raise BDIError(f"cannot load the model {base}: {str(error).splitlines()[0]}") from error
    return model.to(device)


def context_of(model: Any) -> int:
    """Return the model's context length in tokens."""
    return getattr(model.config, "max_position_embeddings", None) or 10**9


def cached_revision(base: str) -> str | None:
    """Return the commit hash of a hub model in the local cache, or None for a folder."""
    config = None if Path(base).is_dir() else try_to_load_from_cache(base, "config.json")
    return Path(config).parent.name if isinstance(config, str) else None


def load_merged(base: str, adapter: Path | None, device: str, revision: str | None = None) -> Any:
    with _LOADING:
        model = load_base(base, device, revision)
        if adapter is not None:
            model = PeftModel.from_pretrained(model, str(adapter)).merge_and_unload(safe_merge=True)
    return model.eval().requires_grad_(False)


def prepare(model: Any) -> Any:
    """Give a model ragged attention and, where FBGEMM is there, packed weights."""
    layers = set(getattr(model.config, "layer_types", None) or ())
    if not model.is_backend_compatible() or layers - {"full_attention", "sliding_attention"}:
        raise BDIError(
            f"the local planner cannot run a {model.config.model_type} model; "
            "use a plain transformer such as Llama, Qwen, Mistral or SmolLM"
        )
    model.set_attn_implementation(attention.NAME)
    if model.device.type == "cpu" and _can_pack():
        linear = {n: m for n, m in reversed([*model.named_modules()]) if type(m) is torch.nn.Linear}
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for name, packed in zip(linear, pool.map(_PackedLinear, linear.values()), strict=True):
                model.set_submodule(name, packed)
    return model


class _PackedLinear(torch.nn.Module):
    """A linear layer with fp16 weights and fp32 sums, since small batches are memory-bound."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.quantized.linear_prepack_fp16(linear.weight.detach(), linear.bias)

    def __call__(self, inputs: torch.Tensor) -> Any:
        # Overriding `__call__` skips torch's check for hooks, in hundreds of calls a pass.
        return torch.ops.quantized.linear_dynamic_fp16.default(inputs, self.packed)


def _can_pack() -> bool:
    """Whether packed layers work here. Their operators are private to torch, so test them."""
    linear, inputs = torch.nn.Linear(8, 8), torch.ones(2, 8)
    try:
        with torch.no_grad():
            return torch.allclose(_PackedLinear(linear)(inputs), linear(inputs), atol=1e-2)
    except (AttributeError, RuntimeError):
        return False


def release_memory() -> None:
    """Return freed memory to the system. After a load or a training, glibc would keep it."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)

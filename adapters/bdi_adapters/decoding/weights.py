"""Loads a base model, with or without an adapter merged in."""

import ctypes
import gc
import platform
import threading
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from peft import PeftModel
from transformers import AutoModelForCausalLM

from bdi_plugin.extend import BDIError

# transformers patches torch globally while it loads.
_LOADING = threading.Lock()
_OMP_PAUSE_SOFT = 1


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


def release_threads() -> None:
    """End this thread's OpenMP workers, before another thread takes over the computing.

    With more workers than cores, even idle ones, GNU OpenMP sleeps after each operation. That
    makes a small model's forward pass take half as long again. torch starts new ones if it needs.
    """
    if platform.libc_ver()[0] == "glibc":
        getattr(ctypes.CDLL(None), "omp_pause_resource_all", lambda _: 0)(_OMP_PAUSE_SOFT)


def release_memory() -> None:
    """Return freed memory to the system. After a load or a training, glibc would keep it."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)

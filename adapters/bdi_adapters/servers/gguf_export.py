"""Exports adapters and Llama-type base models to GGUF for llama.cpp, without torch."""

import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from filelock import FileLock
from huggingface_hub import cached_assets_path, snapshot_download
from safetensors import deserialize
from transformers import AutoConfig

from bdi_adapters.backend import Weights
from bdi_adapters.tokens import tokens_of
from bdi_plugin.extend import BDIError

_ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "mistral": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
}
_LORA = re.compile(r"base_model\.model\.(.+)\.lora_([AB])\.weight")
_Q8 = gguf.GGMLQuantizationType.Q8_0


def export_adapter(weights: Weights, target: Path) -> None:
    assert weights.adapter is not None
    layout = _Layout(weights.base, weights.revision)
    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[layout.architecture])
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    settings = json.loads((weights.adapter / "adapter_config.json").read_bytes())
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, settings["lora_alpha"])
    for key, tensor in _tensors(weights.adapter):
        if not (found := _LORA.fullmatch(key)):
            raise BDIError(f"only plain LoRA on linear layers can be exported, not {key}")
        name, half = layout.name(f"{found[1]}.weight"), found[2].lower()
        writer.add_tensor(
            f"{name}.lora_{half}", layout.rows(name, tensor) if half == "b" else tensor
        )
    _finish(writer)


def cached_base(base: str, revision: str | None) -> Path:
    """Return the base model's 8-bit GGUF file, exported once into Hugging Face's asset cache."""
    wanted = ["*.safetensors", "*.json"]
    source = Path(
        base
        if Path(base).is_dir()
        else snapshot_download(base, revision=revision, allow_patterns=wanted)
    ).resolve()
    files = sorted((str(p), p.stat().st_mtime_ns) for p in source.glob("*.safetensors"))
    key = hashlib.sha256(str(files).encode()).hexdigest()[:16]
    target = cached_assets_path("bdi-plugin") / f"{key}.gguf"
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            _export_base(source, _Layout(base, revision), target.with_suffix(".part"))
            target.with_suffix(".part").replace(target)
    return target


class _Layout:
    """Maps a model's tensor names and row order from transformers to llama.cpp."""

    def __init__(self, base: str, revision: str | None) -> None:
        self.config: Any = AutoConfig.from_pretrained(base, revision=revision)
        self.tokenizer = tokens_of(base, revision).tokenizer
        if (kind := self.config.model_type) not in _ARCHITECTURES:
            raise BDIError(
                f"cannot export a {kind} model to GGUF; "
                f"the supported types are {', '.join(_ARCHITECTURES)}"
            )
        self.architecture = _ARCHITECTURES[kind]
        self._names = gguf.get_tensor_name_map(self.architecture, self.config.num_hidden_layers)

    def name(self, key: str) -> str:
        if (name := self._names.get_name(key, (".weight", ".bias"))) is None:
            raise BDIError(f"cannot export the tensor {key}: llama.cpp has no name for it")
        return name

    def rows(self, name: str, tensor: Any) -> Any:
        """Permute a Llama's query and key rows for llama.cpp's rotary embedding.

        transformers rotates each head's two halves, whereas llama.cpp rotates adjacent pairs.
        """
        heads = {
            "attn_q": self.config.num_attention_heads,
            "attn_k": self.config.num_key_value_heads,
        }
        count = heads.get(name.split(".")[-2])
        if count is None or self.architecture != gguf.MODEL_ARCH.LLAMA:
            return tensor
        return tensor.reshape(count, 2, -1, *tensor.shape[1:]).swapaxes(1, 2).reshape(tensor.shape)


def _export_base(source: Path, layout: _Layout, target: Path) -> None:
    config, model = layout.config, json.loads(layout.tokenizer.backend_tokenizer.to_str())["model"]
    rope, bytewise = config.rope_parameters, model["type"] == "BPE" and not model["byte_fallback"]
    if config.model_type != "llama" or rope["rope_type"] != "default" or not bytewise:
        raise BDIError(
            "only a plain Llama base model can be exported to GGUF; "
            "pass this model's GGUF file as the `gguf` option"
        )
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    # The server is sent token ids, so how it would split text does not matter.
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("default")
    ids, special = range(config.vocab_size), set(layout.tokenizer.added_tokens_decoder)
    pieces = layout.tokenizer.convert_ids_to_tokens(list(ids))
    writer.add_token_list([piece or f"[unused {at}]" for at, piece in enumerate(pieces)])
    kinds = gguf.TokenType
    writer.add_token_types([kinds.CONTROL if at in special else kinds.NORMAL for at in ids])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in model["merges"]])
    writer.add_eos_token_id(layout.tokenizer.eos_token_id)
    for key, tensor in _tensors(source):
        tensor = layout.rows(name := layout.name(key), tensor)
        if tensor.ndim == 2 and tensor.shape[1] % 32 == 0:
            writer.add_tensor(name, gguf.quantize(tensor, _Q8), raw_dtype=_Q8)
        else:
            writer.add_tensor(name, tensor)
    _finish(writer)


def _tensors(folder: Path) -> Iterator[tuple[str, Any]]:
    """Yield a folder's tensors as float32. NumPy lacks bfloat16, so its bits are shifted up."""
    for path in sorted(folder.glob("*.safetensors")):
        for name, stored in deserialize(path.read_bytes()):
            kind = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}[stored["dtype"]]
            flat = np.frombuffer(stored["data"], kind)
            wide = (flat.astype("<u4") << 16).view("<f4") if kind == "<u2" else flat.astype("<f4")
            yield name, wide.reshape(stored["shape"])


def _finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

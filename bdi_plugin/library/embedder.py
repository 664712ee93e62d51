"""The default embedder: all-MiniLM-L6-v2 on ONNX Runtime, with no torch."""

import os
import threading
from pathlib import Path
from typing import Any

import numpy as np
from langchain_core.embeddings import Embeddings
from numpy.typing import NDArray

from bdi_plugin.errors import BDIError

Vectors = NDArray[np.float32]

_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_BATCH = 32
# Both are keyed by process id, because a forked child has none of a loaded model's threads.
_LOADING: dict[int, threading.Lock] = {}
_LOADED: dict[tuple[int, str], tuple[Any, Any]] = {}


class MiniLM(Embeddings):
    """all-MiniLM-L6-v2 as a LangChain `Embeddings`.

    The model is downloaded from the Hugging Face Hub on first use, unless `BDI_EMBEDDER` names a
    folder that holds a copy.
    """

    def __init__(self) -> None:
        self.model = os.environ.get("BDI_EMBEDDER") or _REPOSITORY

    def embed_query(self, text: str) -> list[float]:
        return self.embed_documents([text])[0]

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        tokenizer, session = self._load()
        vectors: list[list[float]] = [[] for _ in texts]
        by_length = sorted(range(len(texts)), key=lambda index: len(texts[index]))
        for start in range(0, len(texts), _BATCH):
            batch = by_length[start : start + _BATCH]
            encoded = tokenizer.encode_batch([texts[index][:4000] for index in batch])
            ids = np.array([one.ids for one in encoded], dtype=np.int64)
            mask = np.array([one.attention_mask for one in encoded], dtype=np.int64)
            given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
            pooled = (session.run(None, given)[0] * mask[:, :, None]).sum(axis=1)
            for index, vector in zip(batch, unit(pooled).tolist(), strict=True):
                vectors[index] = vector
        return vectors

    def _load(self) -> tuple[Any, Any]:
        key = (os.getpid(), self.model)
        with _LOADING.setdefault(key[0], threading.Lock()):
            if key not in _LOADED:
                import onnxruntime
                from tokenizers import Tokenizer

                tokenizer = Tokenizer.from_file(self._file("tokenizer.json"))
                tokenizer.enable_truncation(256)
                tokenizer.enable_padding()
                options = onnxruntime.SessionOptions()
                # Idle threads would otherwise spin, and slow whatever the agent does next.
                options.add_session_config_entry("session.intra_op.allow_spinning", "0")
                session = onnxruntime.InferenceSession(
                    self._file("onnx/model.onnx"), options, providers=["CPUExecutionProvider"]
                )
                _LOADED[key] = (tokenizer, session)
            return _LOADED[key]

    def _file(self, name: str) -> str:
        if self.model != _REPOSITORY:
            if not (path := Path(self.model) / name).is_file():
                raise BDIError(f"BDI_EMBEDDER names the folder {self.model}, which has no {name}")
            return str(path)
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        if isinstance(cached := try_to_load_from_cache(self.model, name), str):
            return cached
        try:
            return hf_hub_download(self.model, name)
        except Exception as error:
            raise BDIError(
                f"cannot download {self.model} ({str(error)[:200]}); "
                "BDI_EMBEDDER can name a folder that holds a copy"
            ) from error


def unit(vectors: Any) -> Vectors:
    """Scale a vector, or each row of a matrix, to length 1."""
    array = np.asarray(vectors, dtype=np.float32)
    scaled: Vectors = array / np.maximum(np.linalg.norm(array, axis=-1, keepdims=True), 1e-12)
    return scaled

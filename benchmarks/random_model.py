"""A randomly initialised Llama and a tokenizer for it, made with no network."""

from collections.abc import Iterable
from pathlib import Path

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

from bdi_adapters.decoding.weights import default_device

_TEMPLATE = (
    "{% for message in messages %}<|start|>{{ message.role }}\n{{ message.content }}<|end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
_FIELDS = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers")
SIZES = {"1.5B": (32768, 2048, 8192, 23), "tiny": (1024, 128, 128, 1)}


def random_model(folder: Path, size: str, texts: Iterable[str]) -> str:
    """Save a model in bfloat16, with a byte-level tokenizer that is trained on `texts`."""
    learned = ByteLevelBPETokenizer()
    learned.train_from_iterator(texts, 1024, 1, False, ["<|start|>", "<|end|>"])
    PreTrainedTokenizerFast(
        tokenizer_object=learned._tokenizer,
        bos_token="<|start|>",
        eos_token="<|end|>",
        pad_token="<|end|>",
        chat_template=_TEMPLATE,
    ).save_pretrained(folder)
    sizes = dict(zip(_FIELDS, SIZES[size], strict=True))
    heads = sizes["hidden_size"] // 64
    sizes |= {"num_attention_heads": heads, "num_key_value_heads": heads // 4 or 1}
    config = LlamaConfig(**sizes, bos_token_id=0, eos_token_id=1)
    torch.manual_seed(0)
    with torch.device(default_device()):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    # An adapter cannot change the output layer, whose scale must let it be sure of a token.
    model.lm_head.weight.data.normal_(std=40 / config.hidden_size)
    model.save_pretrained(folder)
    return str(folder)

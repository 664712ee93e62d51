"""A real small model, a tiny random one with a part of its tokenizer, and adapters for them."""

import json
import tempfile
from functools import cache
from itertools import islice
from pathlib import Path

from langchain.agents import create_agent

from bdi_adapters.manifest import Manifest
from bdi_plugin import BDIMiddleware
from bdi_training.demo.hosts import reference_solver
from bdi_training.environments.episodes import task_messages

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
VOCABULARY = 2048


@cache
def small_tokenizer():
    """The real model's tokenizer and chat template, with only its commonest tokens."""
    from tokenizers import Tokenizer
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    real = AutoTokenizer.from_pretrained(BASE)
    parts = json.loads(real.backend_tokenizer.to_str())
    model = parts["model"]
    model["vocab"] = {piece: at for piece, at in model["vocab"].items() if at < VOCABULARY}
    model["merges"] = [pair for pair in model["merges"] if "".join(pair) in model["vocab"]]
    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(json.dumps(parts)),
        chat_template=real.chat_template,
        **real.special_tokens_map,
    )


def make_tiny(folder, kind="llama", tokenizer=None, **settings):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    tokenizer = small_tokenizer() if tokenizer is None else tokenizer
    sizes = {
        "vocab_size": len(tokenizer),
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "initializer_range": 0.3,
        "tie_word_embeddings": True,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": None,
    }
    if "text_config" in settings:
        sizes, settings = {}, settings | {"text_config": sizes | settings["text_config"]}
    config = AutoConfig.for_model(kind, **sizes | settings)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def publish_random(registry, base, **fields):
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    lora = LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False)
    with tempfile.TemporaryDirectory() as folder:
        get_peft_model(AutoModelForCausalLM.from_pretrained(base), lora).save_pretrained(folder)
        gate = {"passed": True, "summary": "none"}
        return registry.publish(Path(folder), Manifest(base=base, gate=gate, **fields)).version


def observe(environment, tasks, store):
    """Log the reference solver's runs through observe mode, scored by the environment."""
    middleware = [BDIMiddleware(mode="observe", store=store, library=False)]
    for task in tasks:
        episode = environment.start(task)
        agent = create_agent(reference_solver([task]), episode.tools, middleware=middleware)
        run = store.get(agent.invoke({"messages": task_messages(task)})["bdi_run_id"])
        store.feedback(run.id, episode.score(run))


def first(environment, split, count):
    return list(islice(environment.tasks(split), count))

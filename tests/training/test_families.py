"""A tiny random model of each family decodes and trains as it does in transformers."""

import random
from statistics import fmean

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from bdi_adapters.backend import Request, Weights
from bdi_adapters.decoding.engine import Engine, Int8Engine
from bdi_plugin.errors import BDIError
from bdi_training.optim import forward
from bdi_training.optim.decoders import LocalDecoder
from bdi_training.optim.policy import LoraPolicy
from bdi_training.optim.samples import Sample
from bdi_training.optim.update import Objective, backward
from tests.models import make_tiny

LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 10_000.0,
    "short_factor": [1.0] * 4,
    "long_factor": [5.0] * 4,
    "original_max_position_embeddings": 48,
}
STRETCHED = {"max_position_embeddings": 1024, "original_max_position_embeddings": 48}
MIXED = {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]}
EYES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "image_size": 32}
MAMBA = {"d_ssm": 32, "n_heads": 4, "d_head": 8, "d_state": 8, "chunk_size": 16}
LINEAR = {"key_head_dim": 8, "value_head_dim": 8, "num_key_heads": 2, "num_value_heads": 2}
FAMILIES = {
    "llama": ({}, "FusedLlama"),
    "mistral": ({"sliding_window": 16}, "FusedLlama"),
    "qwen2": ({}, "FusedLlama"),
    "qwen3": ({}, "TransformersLayers"),
    "gemma2": ({**MIXED, "attn_logit_softcapping": 2.0}, "TransformersLayers"),
    "gemma3": (
        {
            "text_config": MIXED,
            "vision_config": {**EYES, "num_attention_heads": 2},
            "mm_tokens_per_image": 4,
        },
        "TransformersLayers",
    ),
    "gpt_oss": ({**MIXED, "num_local_experts": 4, "num_experts_per_tok": 2}, None),
    "phi3": ({**STRETCHED, "rope_parameters": LONG_ROPE}, None),
    "phimoe": (
        {
            **STRETCHED,
            "num_local_experts": 4,
            "rope_parameters": {**LONG_ROPE, "short_mscale": 1.0, "long_mscale": 1.3},
        },
        None,
    ),
    "lfm2": ({"layer_types": ["conv", "full_attention"]}, None),
    "qwen3_5_text": (
        {
            "layer_types": ["linear_attention", "full_attention"],
            **{f"linear_{name}": size for name, size in LINEAR.items()},
        },
        None,
    ),
    "falcon_h1": ({f"mamba_{name}": size for name, size in MAMBA.items()}, None),
}


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tiny, tmp_path_factory):
    settings, path = FAMILIES[request.param]
    return make_tiny(tmp_path_factory.mktemp(request.param), request.param, **settings), path


def stock_model(folder):
    return AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager").eval()


def errors(stock, engine):
    """Yield how far each sampled token's log-probability is from that of the stock model."""
    requests = [
        Request([{"role": "user", "content": "the " * words}], 6, 1.0, seed=words)
        for words in (1, 30)
    ]
    # The second transcript continues the first, and they lie on both sides of 48 tokens.
    lines = [Request([], 6, 1.0, seed=n, opening="the cat\n" * n) for n in (11, 15, 30)]
    made = [future.result() for future in engine.complete_all(requests + lines[:1])]
    made += [engine.complete(line).result() for line in lines[1:]]
    for request, one in zip(requests + lines, made, strict=True):
        ids = engine.tokens.prompt(request.chat, request.opening)
        for token, logprob in zip(one.token_ids, one.logprobs, strict=True):
            with torch.no_grad():
                expected = stock(torch.tensor([ids])).logits[0, -1].log_softmax(0)[token]
            yield abs(logprob - float(expected))
            ids.append(token)


def test_decoding(family):
    folder, path = family
    engine = Engine(Weights(folder))
    assert max(errors(stock_model(folder), engine)) < 0.05
    if torch.backends.quantized.engine == "x86":
        assert (engine._model.ragged and type(engine._model.ragged).__name__) == path


def test_int8_stays_close_or_is_refused(family):
    folder, path = family
    if path == "FusedLlama" and torch.backends.quantized.engine == "x86":
        assert fmean(errors(stock_model(folder), Int8Engine(Weights(folder)))) < 0.25
    else:
        with pytest.raises(BDIError, match="use the local back end"):
            Int8Engine(Weights(folder))


@pytest.mark.parametrize("kind", ["sampled", "transcripts", "bfloat16"])
def test_training(family, tmp_path, monkeypatch, kind):
    folder, rng = family[0], random.Random(0)
    monkeypatch.setattr(forward, "has_fast_bfloat16", lambda: kind == "bfloat16")
    policy = LoraPolicy(folder, None, None, 2, "cpu", kind != "sampled")
    policy.load({name: torch.randn_like(one) / 20 for name, one in policy.trainable.items()})
    policy.save(tmp_path / "adapter")
    stock = PeftModel.from_pretrained(stock_model(folder), tmp_path / "adapter", is_trainable=True)
    shared = tuple(rng.choices(range(100, 900), k=20))
    samples = [
        Sample(prompt, tuple(rng.choices(range(100, 900), k=length)))
        for prompt, length in [(shared, 9), (shared, 40), (shared[5:], 12)]
    ]
    loss, expected = backward(policy, samples, Objective())["loss"], 0.0
    for sample in samples:
        logits = stock.eval()(torch.tensor([sample.prompt + sample.tokens[:-1]])).logits[0]
        own = torch.nn.functional.cross_entropy(
            logits[-len(sample.tokens) :], torch.tensor(sample.tokens)
        )
        own.backward()
        expected += own.item()
    assert loss == pytest.approx(expected, rel=0.02 if kind == "bfloat16" else 1e-3)
    weights = dict(stock.named_parameters())
    used = [name for name in policy.trainable if weights[name].grad is not None]
    ours, theirs = (
        torch.cat([side[name].grad.flatten() for name in used])
        for side in (policy.trainable, weights)
    )
    assert (ours - theirs).norm() < (0.3 if kind == "bfloat16" else 0.01) * theirs.norm()
    if kind == "sampled":
        assert max(errors(stock, LocalDecoder(policy).current())) < 0.05

"""Times a whole training step against stock `GRPOTrainer`'s.

A step has a 400-token prompt and 8 samples of 50 tokens. Both trainers sample from the untrained
model with no grammar, so the samples share little but the prompt.
"""

import random
import statistics
import tempfile
import time
from itertools import pairwise

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import PrinterCallback, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from bdi_adapters.backend import Request
from bdi_adapters.prompt_format import PromptFormat
from bdi_adapters.tokens import tokens_of
from bdi_plugin import Limits
from bdi_training.optim.decoders import LocalDecoder
from bdi_training.optim.muon import Muon
from bdi_training.optim.objectives import credited
from bdi_training.optim.policy import LoraPolicy
from bdi_training.optim.rollouts import Sampler
from bdi_training.optim.update import Objective, backward
from bdi_training.reporter import configure_process
from benchmarks.harness import report
from benchmarks.serving import DESK
from tests.models import BASE

GROUP, TOKENS, STEPS = 8, 50, 3


def chat() -> list[dict[str, str]]:
    tokens = tokens_of(BASE)
    text = "Retell each of these requests at length. " + " ".join(
        task.request for task in DESK.tasks("dev")
    )
    return [{"role": "user", "content": tokens.text(tokens.encode(text)[:370])}]


def ours() -> tuple[list[float], float]:
    policy, ends, lengths = LoraPolicy(BASE, None, None, 16, "cpu", half_precision=True), [], []
    sampler = Sampler(LocalDecoder(policy), policy.tokens, PromptFormat(), TOKENS, Limits())
    optimizer, rng = Muon(policy.trainable.values(), 1e-6, 0.5), random.Random(0)
    for _ in range(STEPS):
        asked = [Request(chat(), TOKENS, 1.0, seed=rng.getrandbits(32)) for _ in range(GROUP)]
        sampler.refresh()
        samples = [[sampled.sample] for sampled in sampler.sample_outside_episodes(asked)]
        backward(
            policy, credited(samples, [rng.random() for _ in samples], 1), Objective(in_lanes=True)
        )
        torch.nn.utils.clip_grad_norm_(policy.trainable.values(), 1)
        optimizer.step()
        optimizer.zero_grad()
        lengths += [len(sample.tokens) for [sample] in samples]
        ends.append(time.perf_counter())
    return ends, statistics.fmean(lengths)


def stock() -> tuple[list[float], float]:
    ends, lengths = [], []

    class Clock(TrainerCallback):
        def on_step_end(self, *_: object, **__: object) -> None:
            ends.append(time.perf_counter())

    def reward(completion_ids: list[list[int]], **_: object) -> list[float]:
        lengths.extend(map(len, completion_ids))
        return [random.random() for _ in completion_ids]

    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            folder,
            max_steps=STEPS,
            per_device_train_batch_size=GROUP,
            num_generations=GROUP,
            max_completion_length=TOKENS,
            use_cpu=True,
            bf16=False,
            activation_checkpointing=False,
            model_init_kwargs={"dtype": torch.float32},
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        trainer = GRPOTrainer(
            BASE,
            reward,
            config,
            Dataset.from_list([{"prompt": chat()}] * STEPS),
            peft_config=LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"),
            callbacks=[Clock()],
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    return ends, statistics.fmean(lengths)


if __name__ == "__main__":
    configure_process()
    seconds = {}
    for name, train in {"ours": ours, "stock": stock}.items():
        ends, length = train()
        seconds[name] = statistics.fmean(after - before for before, after in pairwise(ends))
        prompt = len(tokens_of(BASE).prompt(chat()))
        report(name, seconds=seconds[name], prompt_tokens=prompt, sample_tokens=length)
    report("a step, after the first", ratio=seconds["stock"] / seconds["ours"])

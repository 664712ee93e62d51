"""Trains on transcripts beside TRL's stock `SFTTrainer`, and compares both with the machine.

Both trainers get the same conversations, tokens, loss mask and LoRA shape. Stock gets `--minutes`,
and we get a third of that. Each adapter is then replayed on conversations that it has not seen.
"""

import argparse
import logging
import random
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoConfig, PrinterCallback, TrainerCallback
from trl import SFTConfig, SFTTrainer

from bdi_adapters import LocalPlanner
from bdi_adapters.manifest import Manifest
from bdi_adapters.prompt_format import PromptFormat
from bdi_adapters.registry import Registry
from bdi_plugin import Catalog
from bdi_plugin.extend import Conversation, learn_format, split_conversations
from bdi_training.evaluation.figures import figures_of
from bdi_training.evaluation.replay import ReplayAgent
from bdi_training.evaluation.report import read_files
from bdi_training.job import Job
from bdi_training.methods.transcript_sft import TranscriptSft, TranscriptSftSettings
from bdi_training.optim import loop
from bdi_training.optim.bfloat16 import has_fast_bfloat16
from bdi_training.optim.samples import Sample, TrainingBatch
from bdi_training.reporter import ProgressReporter, configure_process
from benchmarks.harness import report, timed
from tests.models import BASE

RANK = 16


def matmul_rates(dtype: torch.dtype) -> list[float]:
    """Return the GFLOPS of `torch.matmul` on large square matrices, with every core, many times."""
    matrix = torch.randn(2048, 2048).to(dtype)
    return [2 * 2048**3 / timed(lambda: matrix @ matrix)[0] / 1e6 for _ in range(30)]


def useful_flops(samples: list[Sample]) -> float:
    """Count the products that LoRA training needs, and no padding, recomputation or optimiser.

    A frozen weight takes 4 operations a token, as it has no gradient, and an adapter's weight 6.
    Attention counts below the diagonal only, and the output layer only where there is a loss.
    The last layer needs only keys and values elsewhere, so there it counts likewise.
    """
    config = AutoConfig.from_pretrained(BASE)
    width, inner, layers = config.hidden_size, config.intermediate_size, config.num_hidden_layers
    keys = config.num_key_value_heads * config.head_dim

    def cost(*shapes: tuple[int, int]) -> int:
        return sum(4 * rows * columns + 6 * RANK * (rows + columns) for rows, columns in shapes)

    cached = cost((keys, width), (keys, width))
    rest = cost(*[(width, width)] * 2, *[(inner, width)] * 3)
    total = 0.0
    for sample in samples:
        tokens, learned = len(sample.tokens), len(sample.learned or ())
        total += tokens * (layers * cached + (layers - 1) * (rest + 6 * width * tokens))
        total += learned * (rest + 4 * width * config.vocab_size)
    return total


def transcript_job(
    base: str, conversations: list[Conversation], catalog: Catalog, minutes: float, output: Path
) -> Job:
    return Job(
        base=base,
        revision=None,
        parent=None,
        examples=(),
        style=PromptFormat(),
        environment=None,
        minutes=minutes,
        seed=0,
        output=output,
        say=ProgressReporter().say,
        progress=lambda *_: None,
        transcript=learn_format(conversations, catalog),
        conversations=[one for one in conversations if one.taught],
    )


def ours(job: Job) -> tuple[list[Sample], float]:
    """Train, and return the samples with the seconds from the first step to the last."""
    seen, clock = list[Sample](), list[float]()

    class Watched(TranscriptSft):
        def draw(self, step: int, done: float, rng: random.Random) -> TrainingBatch:
            clock.append(time.perf_counter())
            seen.extend((batch := super().draw(step, done, rng)).samples)
            return batch

    ticking = replace(job, progress=lambda *_: clock.append(time.perf_counter()))
    loop.run(Watched, ticking, TranscriptSftSettings.of(job.settings))
    return seen, clock[-1] - clock[0]


def stock(job: Job, rate: float, batch: int, bfloat16: bool) -> tuple[list[Sample], float]:
    """Train with no checkpointing and a decay over the time. Only a GPU gets padded batches."""
    method, rng = TranscriptSft(job, TranscriptSftSettings()), random.Random(0)
    samples = [s for one in method._shuffle(0) for s in method._samples(one, rng)]
    rows = [
        {
            "input_ids": [*s.prompt, *s.tokens],
            "completion_mask": [0, *(int(at in learned) for at in range(len(s.tokens)))],
        }
        for s in samples
        for learned in [set(s.learned or ())]
    ]
    clock, gpu = list[float](), torch.cuda.is_available()

    class Clock(TrainerCallback):
        def on_step_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
            clock.append(time.perf_counter())
            left = 1 - (clock[-1] - clock[0]) / (60 * job.minutes)
            for group in given["optimizer"].param_groups:
                group["lr"] = rate * max(min((state.global_step + 1) / 6, 1, left / 0.7), 0)

        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            clock.append(time.perf_counter())
            control.should_training_stop = clock[-1] - clock[0] > 60 * job.minutes

    config = SFTConfig(
        str(job.output.with_name("scratch")),
        num_train_epochs=100,
        per_device_train_batch_size=batch if gpu else 1,
        gradient_accumulation_steps=1 if gpu else batch,
        train_sampling_strategy="sequential",
        completion_only_loss=True,
        max_length=None,
        use_cpu=not gpu,
        bf16=bfloat16,
        activation_checkpointing=False,
        model_init_kwargs={"dtype": torch.bfloat16 if bfloat16 else torch.float32},
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    lora = LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear")
    trainer = SFTTrainer(
        job.base,
        config,
        train_dataset=Dataset.from_list(rows),
        peft_config=lora,
        callbacks=[Clock()],
    )
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    trainer.model.save_pretrained(str(job.output))
    seen = [samples[at % len(samples)] for at in range(trainer.state.global_step * batch)]
    return seen, clock[-1] - clock[0]


def measure(given: argparse.Namespace, scratch: Path) -> None:
    tools, reporter = str(given.folder / "tools.json"), ProgressReporter(stderr=True)
    train, dev = (
        read_files([str(given.folder / f"{n}.jsonl.gz")], tools, reporter) for n in ("train", "dev")
    )
    training, tuning = split_conversations(train.conversations)
    scored = tuning if given.tune else dev.conversations
    job = transcript_job(BASE, training, train.catalog, given.minutes, scratch / "adapter")
    job = replace(job, settings=dict(pair.split("=") for pair in given.set))
    dtype = torch.bfloat16 if has_fast_bfloat16() else torch.float32
    trainers = {
        "ours": lambda: ours(replace(job, minutes=given.minutes / 3)),
        "stock": lambda: stock(job, given.stock_rate, given.stock_batch, dtype == torch.bfloat16),
    }
    registry = Registry(given.registry or scratch / "registry")
    for name in [given.only] if given.only else trainers:
        rates = matmul_rates(dtype)
        seen, seconds = trainers[name]()
        rates += matmul_rates(dtype)
        report(f"matmul GFLOPS in {dtype}", median=median(rates), best=max(rates))
        gflops = useful_flops(seen) / seconds / 1e9
        report(
            name,
            seconds=seconds,
            samples=len(seen),
            tokens_a_second=sum(len(sample.tokens) for sample in seen) / seconds,
            useful_gflops=gflops,
            of_matmul=gflops / median(rates),
        )
        version = registry.publish(
            job.output, Manifest(base=BASE, transcript=job.transcript)
        ).version
        planner = LocalPlanner(registry=registry.location, adapter=version)
        agent = ReplayAgent(planner, train.catalog, scored)
        turns = [turn for turns in agent.replay(scored[: given.most]) for turn in turns]
        report(name, right=figures_of(turns, turns).right)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path, help="with train.jsonl.gz, dev.jsonl.gz, tools.json")
    parser.add_argument("--minutes", type=float, default=10, help="for stock; we get a third")
    parser.add_argument("--only", choices=["ours", "stock"])
    parser.add_argument("--tune", action="store_true", help="score on a held-out part of train")
    parser.add_argument("--most", type=int, help="the most conversations to score")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--stock-rate", type=float, default=1.5e-3)
    parser.add_argument("--stock-batch", type=int, default=2)
    parser.add_argument("--registry", help="keep the adapters here")
    configure_process()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as temporary:
        measure(parser.parse_args(), Path(temporary))

"""Supervised fine-tuning of a LoRA adapter on the plans of successful runs."""

import math
import tempfile
import time
from dataclasses import asdict, dataclass
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import PrinterCallback, TrainerCallback, set_seed
from trl import SFTConfig, SFTTrainer  # type: ignore[attr-defined]

from bdi_adapters.decoding.weights import cached_revision, default_device, load_base
from bdi_adapters.tokens import Tokens
from bdi_plugin.errors import BDIError
from bdi_training.trainers.job import Job, Trained
from bdi_training.trainers.muon import Muon


@dataclass(frozen=True)
class Settings:
    rank: int = 16
    alpha: int = 32
    learning_rate: float = 3e-3
    momentum: float = 0.8
    batch: int = 4
    warmup_steps: int = 6
    decay_share: float = 0.7
    epochs: int = 4
    least_steps: int = 60
    max_tokens: int = 4096


def train(job: Job) -> Trained:
    settings, began = Settings(), time.monotonic()
    set_seed(job.seed)
    tokens = Tokens(job.base, job.revision)
    rows = _rows(job, tokens, settings)
    model = load_base(job.base, default_device(), job.revision)
    revision = job.revision or cached_revision(job.base)
    if job.parent:
        model = PeftModel.from_pretrained(model, str(job.parent), is_trainable=True)
    else:
        lora = LoraConfig(
            r=settings.rank,
            lora_alpha=settings.alpha,
            target_modules="all-linear",
            task_type="CAUSAL_LM",
        )
        model = get_peft_model(model, lora)

    steps = max(math.ceil(settings.epochs * len(rows) / settings.batch), settings.least_steps)
    clock = _Clock(job, settings, began + 60 * job.minutes, steps)
    with tempfile.TemporaryDirectory() as scratch:
        trainer = _Trainer(
            model,
            _config(scratch, settings, steps, job.seed),
            data_collator=_pack,
            train_dataset=Dataset.from_list(rows),
            processing_class=tokens.tokenizer,
            callbacks=[clock],
        )
        trainer.remove_callback(PrinterCallback)
        trainable = [weight for weight in model.parameters() if weight.requires_grad]
        trainer.optimizer = Muon(trainable, settings.learning_rate, settings.momentum)
        trainer.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(trainer.optimizer, clock.rate)
        trainer.seen = set()
        trainer.train()
    model.save_pretrained(str(job.output), save_embedding_layers=False)
    done = {
        "steps": trainer.state.global_step,
        "loss": clock.loss,
        "seconds": time.monotonic() - began,
    }
    runs = [job.examples[index].run_id for index in sorted(trainer.seen)]
    return Trained("sft", {**asdict(settings), "seed": job.seed, **done}, runs, revision)


def _rows(job: Job, tokens: Tokens, settings: Settings) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = [
        {
            "index": index,
            "prompt_ids": tokens.prompt(e.prompt(job.style)),
            "plan_ids": tokens.completion(e.plan.to_text()),
        }
        for index, e in enumerate(job.examples)
    ]
    fitting = [
        row for row in rows if len(row["prompt_ids"]) + len(row["plan_ids"]) <= settings.max_tokens
    ]
    if not fitting:
        raise BDIError(f"every run is longer than {settings.max_tokens:,} tokens")
    if len(fitting) < len(rows):
        job.say(
            f"{len(rows) - len(fitting):,} runs are over {settings.max_tokens:,} tokens: left out."
        )
    return fitting


def _config(folder: str, settings: Settings, steps: int, seed: int) -> SFTConfig:
    gpu = default_device() != "cpu"
    return SFTConfig(
        output_dir=folder,
        max_steps=steps,
        per_device_train_batch_size=settings.batch,
        use_cpu=not gpu,
        bf16=gpu,
        activation_checkpointing=gpu,
        seed=seed,
        logging_steps=1,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
        dataloader_pin_memory=gpu,
        remove_unused_columns=False,
        dataset_kwargs={"skip_prepare_dataset": True},
    )


def _pack(rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    """One row with no padding. transformers keeps the examples apart where positions restart."""
    ids: list[int] = []
    positions: list[int] = []
    predicting: list[int] = []
    for row in rows:
        ids += row["prompt_ids"]
        predicting += range(len(ids) - 1, len(ids) - 1 + len(row["plan_ids"]))
        ids += row["plan_ids"]
        positions += range(len(ids) - len(positions))
    packed = {"input_ids": [ids], "position_ids": [positions], "predicting": predicting}
    return {
        name: torch.tensor(v)
        for name, v in {**packed, "examples": [r["index"] for r in rows]}.items()
    }


class _Trainer(SFTTrainer):
    """Makes logits once, and only where there is loss. The stock loss takes 40% of a CPU step."""

    seen: set[int]

    def compute_loss(self, model: Any, inputs: Any, *_: Any, **__: Any) -> Any:
        self.seen.update(inputs["examples"].tolist())
        ids, predicting = inputs["input_ids"], inputs["predicting"]
        output = model(
            input_ids=ids,
            position_ids=inputs["position_ids"],
            logits_to_keep=predicting,
            use_cache=False,
        )
        return torch.nn.functional.cross_entropy(output.logits[0].float(), ids[0, predicting + 1])


class _Clock(TrainerCallback):
    """The learning rate follows the time left, so that training ends annealed on any machine."""

    def __init__(self, job: Job, settings: Settings, deadline: float, steps: int) -> None:
        self.job, self.settings, self.deadline, self.steps = job, settings, deadline, steps
        self.started = time.monotonic()
        self.loss: float | None = None

    def done(self, step: int) -> float:
        elapsed = (time.monotonic() - self.started) / max(self.deadline - self.started, 1e-9)
        return min(max(elapsed, step / self.steps), 1.0) if step else 0.0

    def rate(self, step: int) -> float:
        return min(
            (step + 1) / self.settings.warmup_steps,
            1.0,
            (1 - self.done(step)) / self.settings.decay_share,
        )

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        now = time.monotonic()
        if now + (now - self.started) / state.global_step > self.deadline:
            control.should_training_stop = True

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if logs and "loss" in logs:
            loss = float(logs["loss"])
            self.loss = loss if self.loss is None else 0.8 * self.loss + 0.2 * loss
            self.job.progress(
                self.done(state.global_step), f"step {state.global_step}, loss {self.loss:.3f}"
            )

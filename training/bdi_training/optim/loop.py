"""The training loop: draw samples, update, validate, checkpoint, and stop within the time limit."""

import random
import tempfile
import time
from collections import defaultdict
from statistics import fmean
from typing import Any

import torch
from datasets import Dataset
from transformers import PrinterCallback, set_seed
from transformers.integrations.integration_utils import TensorBoardCallback
from trl import SFTConfig, SFTTrainer  # type: ignore[attr-defined]

from bdi_adapters.decoding.weights import release_memory
from bdi_training.job import Job, Trained
from bdi_training.optim import progress
from bdi_training.optim.method import Method, S
from bdi_training.optim.muon import Muon
from bdi_training.optim.policy import LoraPolicy
from bdi_training.optim.update import backward

_IDLE_STEPS = 24
_PATIENCE = 3
_TRAINING_PER_CHECK = 20
_MOST_PRACTISED = 20_000


def run(kind: type[Method[S]], job: Job, settings: S) -> Trained:
    """Train, and leave the adapter in the job's `output`. Preparing counts toward its minutes."""
    began, method = time.monotonic(), kind(job, settings)
    method.prepare()
    set_seed(job.seed)
    device = method.ranks.device
    policy = LoraPolicy(
        job.base, job.revision, job.parent, settings.rank, device, half_precision=True
    )
    release_memory()
    with tempfile.TemporaryDirectory() as scratch:
        reached = _Loop(method, policy, scratch, began).finish()
    policy.save(job.output)
    done = {name: getattr(reached, name) for name in ("seconds", "stopped", "checks")}
    return Trained(
        method.name,
        {
            **method.settings.model_dump(),
            "seed": job.seed,
            "steps": reached.step,
            **reached.figures,
            **done,
        },
        sorted(reached.runs - {""}),
        policy.revision,
        method.style,
        tuple(reached.practised.items()),
    )


class _Loop(SFTTrainer):
    """An `SFTTrainer` that takes each step's samples and loss from a `Method`.

    TRL still steps the optimiser, clips gradients, casts and reports. The learning rate is
    scheduled by elapsed time, so that training ends annealed on any machine.
    """

    def __init__(self, method: Method[Any], policy: LoraPolicy, scratch: str, began: float) -> None:
        self.method, self.policy, self.job, self.ranks = method, policy, method.job, method.ranks
        gpu = policy.device != "cpu"
        config = SFTConfig(
            output_dir=scratch,
            max_steps=10**7,
            per_device_train_batch_size=1,
            use_cpu=not gpu,
            bf16=gpu,
            activation_checkpointing=gpu,
            seed=self.job.seed,
            lr_scheduler_type="constant",
            logging_steps=1,
            save_strategy="no",
            report_to=["wandb"] if self.job.wandb else [],
            disable_tqdm=True,
            dataloader_pin_memory=False,
            remove_unused_columns=False,
            dataset_kwargs={"skip_prepare_dataset": True},
        )
        super().__init__(
            policy.model,
            config,
            data_collator=lambda rows: {"tick": torch.zeros(len(rows))},
            train_dataset=Dataset.from_dict({"tick": range(1024)}),
            processing_class=policy.tokens.tokenizer,
        )
        self.remove_callback(PrinterCallback)
        settings = method.settings
        self.muon = Muon(policy.trainable.values(), settings.learning_rate, settings.momentum)
        self.optimizer = self.muon
        self.reached = self._resumed()
        self.began = began - self.reached.seconds
        self.first_step, self.idle, self.rounds = self.reached.step, 0, 0
        self.checked = self.saved = self.check_seconds = 0.0

    def finish(self) -> progress.TrainState:
        """Train until there is a reason to stop, and restore the best weights if clearly better."""
        reached = self.reached
        if not reached.stopped:
            self.method.begin(self.policy)
            if not reached.checks:
                self._check()
            self.started = self.checked = self._tick()
            if not reached.stopped:
                self._report_to_tensorboard()
                self.train()
            if reached.checks and self.checked < reached.seconds:
                self._check()
            if reached.has_fallen and reached.best:
                self.policy.load(reached.best)
                reached.stopped += f"; the weights that solved {max(reached.checks):.0%} are kept"
            self._tick()
            self._checkpoint()
        self.job.say(f"{self.method.name} took {reached.step:,} steps: {reached.stopped}.")
        return reached

    def training_step(self, *_: Any, **__: Any) -> torch.Tensor:
        step, settings, done = self.reached.step, self.method.settings, self._done()
        rng = random.Random(f"{self.job.seed}/{self.ranks.index}/{step}")
        batch = self.method.draw(step, done, rng)
        if not self.policy.model.training:
            self.policy.model.train()
        own = {
            **batch.figures,
            **backward(self.policy, batch.samples, self.method.objective(step)),
        }
        self.ranks.average_gradients(self.policy.trainable.values())

        by_name, learns = defaultdict(list), False
        for figures, runs, practised, count in self.ranks.gather(
            (own, batch.runs, batch.practised, len(batch.samples))
        ):
            for name, value in figures.items():
                by_name[name].append(value)
            self.reached.runs |= runs
            if len(self.reached.practised) < _MOST_PRACTISED:
                self.reached.practised |= practised
            learns |= count > 0
        self.idle = 0 if learns else self.idle + 1
        self.figures = {name: fmean(values) for name, values in by_name.items()}
        # With no samples the rate is 0, or Muon would scale leftover momentum up to a full step.
        share = learns * min(
            (step + 1) / settings.warmup_steps, 1, (1 - done) / settings.decay_share
        )
        rate = settings.learning_rate * share * self.method.rate_factor(self.figures)
        for group in self.muon.param_groups:
            group["lr"] = rate
        self.figures["learning_rate"] = rate
        return torch.tensor(own["loss"], device=self.args.device)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        """Record metrics, validate, checkpoint and decide whether to stop, after each step."""
        if "grad_norm" not in logs:
            return
        reached, figures = self.reached, {**self.figures, "grad_norm": float(logs["grad_norm"])}
        reached.step += 1
        self.rounds += self.method.can_pause
        reached.note(figures)
        self._tick()
        reached.stopped = self.method.after_step(figures) or self._reason_to_stop()
        due = reached.seconds - self.checked > _TRAINING_PER_CHECK * self.check_seconds
        if reached.checks and due and not reached.stopped and self._done() < 0.85:
            self._check()
        self.control.should_training_stop = bool(reached.stopped)
        if (
            reached.seconds - self.saved >= self.method.settings.checkpoint_seconds
            and self.method.can_pause
            and not reached.stopped
        ):
            self._checkpoint()
        self.job.curves(self.method.name, reached.step, figures)
        shown = "reward" if "reward" in figures else "loss"
        self.job.progress(
            self._done(),
            f"{self.method.name} step {reached.step}, {shown} {reached.figures[shown]:.3f}",
        )
        self.state.global_step = reached.step
        super().log(figures, start_time)

    def _tick(self) -> float:
        """Update and return the elapsed seconds, by rank 0's clock so that all ranks agree."""
        self.reached.seconds = self.ranks.first(time.monotonic() - self.began)
        return self.reached.seconds

    def _done(self) -> float:
        """Return the fraction of training that is done, by time or by steps, whichever is more."""
        reached, steps = self.reached, self.method.steps
        # A resumed training is already part of the way.
        start = 0 if self.first_step else self.started
        by_time = (reached.seconds - start) / max(60 * self.job.minutes - start, 1e-9)
        return (
            min(max(by_time, reached.step / steps if steps else 0), 0.99) if reached.step else 0.0
        )

    def _reason_to_stop(self) -> str:
        reached = self.reached
        # Steps that share their samples are timed together, since the first does all the sampling.
        pace = (reached.seconds - self.started) / self.rounds if self.method.can_pause else 0
        if reached.step >= (self.method.steps or float("inf")):
            return "that is all that it needs" if self.method.settings.steps is None else "as asked"
        if reached.seconds + pace + self.check_seconds > 60 * self.job.minutes:
            return "the time is up"
        return f"{self.idle} steps in a row had nothing to learn from" * (self.idle >= _IDLE_STEPS)

    def _check(self) -> None:
        reached, before = self.reached, self._tick()
        if not (
            successes := [one for some in self.ranks.gather(self.method.check()) for one in some]
        ):
            return
        reached.note_check(successes, self.policy.weights())
        self.checked = self._tick()
        self.check_seconds = self.checked - before
        self.job.curves(self.method.name, reached.step, {"success": reached.checks[-1]})
        # So few tasks cannot show a small gain, so a level score is no reason to stop.
        if reached.checks_without_gain >= _PATIENCE and (reached.has_fallen or all(successes)):
            reached.stopped = reached.stopped or f"{_PATIENCE} checks in a row showed no gain"
        elif all(successes) and self.job.stop_when_solved:
            reached.stopped = reached.stopped or "it solves every task that it is checked on"

    def _report_to_tensorboard(self) -> None:
        if self.job.tensorboard and not self.ranks.index:
            from torch.utils.tensorboard import SummaryWriter

            writer = SummaryWriter(str(self.job.tensorboard / self.method.name))
            self.add_callback(TensorBoardCallback(writer))

    def _checkpoint(self) -> None:
        self.saved = self.reached.seconds
        if self.job.checkpoints and not self.ranks.index:
            content = {
                "progress": vars(self.reached),
                "weights": self.policy.weights(),
                "optimizer": self.muon.state_dict(),
                "method": self.method.state,
            }
            progress.save(self.job.checkpoints / f"{self.method.name}.pt", content)

    def _resumed(self) -> progress.TrainState:
        folder = None if self.ranks.index else self.job.checkpoints
        kept = self.ranks.first(folder and progress.load(folder / f"{self.method.name}.pt"))
        if not kept:
            return progress.TrainState()
        self.policy.load(kept["weights"])
        self.muon.load_state_dict(kept["optimizer"])
        self.method.state.update(kept["method"])
        self.job.say(f"{self.method.name} goes on from step {kept['progress']['step']:,}.")
        return progress.TrainState(**kept["progress"])

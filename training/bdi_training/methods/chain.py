"""Runs trainers in sequence, each continuing from the previous one's adapter."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from bdi_training.job import NO_EXAMPLES, Job, Trained, Trainer
from bdi_training.methods import sft
from bdi_training.optim import loop
from bdi_training.optim.method import Method, S

_WARM_START_SHARE = 0.7


class Chain:
    def __init__(self, job: Job) -> None:
        self.job, self.next, self.stages = job, job, list[Trained]()

    @property
    def minutes_left(self) -> float:
        return self.job.minutes - sum(stage.settings["seconds"] for stage in self.stages) / 60

    def run(self, trainer: Trainer, share: float, settings: Mapping[str, Any]) -> Trained:
        """Run the trainer as the next stage, giving it `share` of the remaining time."""
        whole, minutes = self.job.minutes, max(share * self.minutes_left, 0)
        before = whole - self.minutes_left
        output = self.job.output.with_name(f"{self.job.output.name}-{len(self.stages)}")

        def progress(done: float, words: str) -> None:
            self.job.progress(min((before + done * minutes) / whole, 1), words)

        job = replace(
            self.next, minutes=minutes, settings=settings, output=output, progress=progress
        )
        self.stages.append(trained := trainer(job))
        style = trained.style or job.style
        self.next = replace(self.next, parent=output, revision=trained.revision, style=style)
        return trained

    def result(self, name: str | None = None) -> Trained:
        """Copy the last stage's adapter to the job's output, and merge the stages' results."""
        assert self.next.parent is not None
        shutil.copytree(self.next.parent, self.job.output, dirs_exist_ok=True)
        took = [stage for stage in self.stages if stage.settings["steps"]] or self.stages[-1:]
        settings = {
            "stages": {stage.method: stage.settings for stage in self.stages},
            **took[-1].settings,
            "seconds": sum(stage.settings["seconds"] for stage in self.stages),
        }
        return Trained(
            name or "+".join(stage.method for stage in took),
            settings,
            sorted({run for stage in took for run in stage.runs}),
            self.next.revision,
            took[-1].style,
            [pair for stage in took for pair in stage.practised],
        )


def from_a_warm_start(kind: type[Method[S]], job: Job, settings: S) -> Trained:
    """Run a method, after a supervised warm start if there is no parent but there are examples.

    An untrained small model is never right, so it would earn no reward to learn from.
    """
    name, trainer = kind.name, partial(loop.run, kind, settings=settings)
    if job.parent:
        return trainer(job)
    if not (job.lessons or job.conversations):
        job.say(f"Warning: {name} starts from the bare model. For a warm start, {NO_EXAMPLES}.")
        return trainer(job)
    job.say(f"{name} has no adapter to continue, so it begins with a supervised warm start.")
    chain = Chain(job)
    kept = {key: job.settings[key] for key in ("rank", "steps") if key in job.settings}
    chain.run(sft.train, _WARM_START_SHARE, {"epochs": 2, **kept})
    chain.run(trainer, 1, job.settings)
    return chain.result(name)

"""What SDPO does on whole plans and on transcripts alike: it keeps a teacher, and distils it."""

import random
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from statistics import fmean
from typing import Any, TypeVar

from peft import load_peft_weights, set_peft_model_state_dict
from pydantic import Field

from bdi_training.job import Job, Trained
from bdi_training.optim.objectives import Divergence, credited
from bdi_training.optim.online import Experience, Online, OnlineSettings
from bdi_training.optim.policy import LoraPolicy
from bdi_training.optim.samples import Rollout, Sample
from bdi_training.optim.update import Objective

_TEACHING_SHARE = 0.3


class SdpoSettings(OnlineSettings):
    divergence: Divergence = Field(
        "jensen-shannon",
        description="The distillation loss: `jensen-shannon`, `forward-kl` or `reverse-kl`.",
    )
    top_k: int = Field(
        100,
        ge=1,
        le=10_000,
        description="How many of the student's likeliest tokens the divergence covers.",
    )
    ema: float = Field(
        0.01, ge=0, le=1, description="The rate of the teacher's moving average of the student."
    )
    grpo: float = Field(0.0, ge=0, le=1, description="The share of GRPO in the loss.")
    lessons: int = Field(
        24, ge=0, description="Examples that first train the teacher to use a plan in its prompt."
    )


S = TypeVar("S", bound=SdpoSettings)


class Distilling(Online[S]):
    """A subclass trains the teacher in `prepare`, and says what it is shown."""

    name = "sdpo"
    taught: Trained | None = None
    untried = "Warning: with no right plan logged, the teacher is untaught and untried."

    @abstractmethod
    def distilled(self, group: list[Rollout]) -> Iterator[tuple[Rollout, Sample]]:
        """Yield the samples of a group that has a failure, each with its rollout."""

    @abstractmethod
    def teacher_test(self) -> list[tuple[Sample, Sample]]:
        """Return right answers as supervised samples, each without and with itself as a hint."""

    def teacher_job(self, count: int, **changes: Any) -> Job:
        """Return the job that trains the teacher once on this many examples."""
        job = self.job
        return replace(
            job,
            minutes=_TEACHING_SHARE * job.minutes,
            output=job.output.with_name(f"{job.output.name}-teacher"),
            settings={
                "rank": self.settings.rank,
                "steps": -(-count // 4),
                "batch": 4,
                "warmup_steps": 2,
            },
            checkpoints=job.checkpoints and job.checkpoints / "teacher",
            tensorboard=None,
            say=lambda _: None,
            progress=lambda done, _: job.progress(_TEACHING_SHARE * done, "teaching the teacher"),
            curves=lambda _, *point: job.curves("teacher", *point),
            **changes,
        )

    def begin(self, policy: LoraPolicy) -> None:
        super().begin(policy)
        if "teacher" not in self.state:
            with policy.using_weights(policy.weights()):
                if self.taught:
                    weights = load_peft_weights(str(self.teacher_job(0).output))
                    set_peft_model_state_dict(policy.model, weights)
                self.state["teacher"] = policy.weights()
            self._measure_teacher()
        self.state["teacher"] = {n: w.to(policy.device) for n, w in self.state["teacher"].items()}

    def _measure_teacher(self) -> None:
        if not (tried := self.teacher_test()):
            self.job.say(self.untried)
            return
        student = self.policy.likelihood([alone for alone, _ in tried])
        with self.policy.using_weights(self.state["teacher"]):
            teacher = self.policy.likelihood([told for _, told in tried])
        self.job.say(
            f"A right plan costs the teacher {-teacher:.3f} nats a token, and the student "
            f"{-student:.3f}." + " Warning: the teacher has no advantage." * (teacher <= student)
        )

    def explore(self, done: float, rng: random.Random) -> Experience:
        groups, blend = self.practise(done, rng), self.settings.grpo
        batch = Experience(runs=set(self.taught.runs if self.taught else ()))
        for group in groups:
            self.note(batch, group[0].task, next((r for r in group if r.score >= 1), None))
            episodes = [[turn.sample for turn in rollout.turns] for rollout in group]
            scores = [rollout.score for rollout in group]
            samples = credited(episodes, scores, blend, self.usual_turns) if blend else []
            if blend < 1 and not all(rollout.score >= 1 for rollout in group):
                for rollout, sample in self.distilled(group):
                    weight = (1 - blend) / len(group) / (self.usual_turns or len(rollout.turns))
                    samples.append(replace(sample, weight=weight))
            batch.groups.append(samples)
        batch.figures = {
            "reward": fmean(r.score for group in groups for r in self.on_policy(group))
        }
        return batch

    def objective(self, step: int) -> Objective:
        chosen = self.settings.model_dump(include={"top_k", "divergence"})
        return replace(super().objective(step), teacher=self.state["teacher"], **chosen)

    def after_step(self, figures: Mapping[str, float]) -> None:
        for name, weight in self.policy.trainable.items():
            self.state["teacher"][name].lerp_(weight.detach(), self.settings.ema)

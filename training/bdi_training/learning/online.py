"""What the methods that sample share: a decoder, tasks, rehearsal and checks."""

import random
import tempfile
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import TypeVar

from pydantic import Field

from bdi_plugin import Limits, Run
from bdi_plugin.errors import BDIError
from bdi_training.environments.replay import Replay
from bdi_training.environments.types import Environment, Task
from bdi_training.examples import room_for
from bdi_training.learning.curriculum import Curriculum
from bdi_training.learning.decoders import LocalDecoder, VllmDecoder
from bdi_training.learning.method import Method, Settings
from bdi_training.learning.policy import Policy
from bdi_training.learning.rollouts import Sampler
from bdi_training.learning.samples import Lesson, Rollout, Sample, by_token, given
from bdi_training.learning.update import Objective
from bdi_training.splits import same_request

MOST_TASKS = 20_000
_KL_EVERY = 5
_REMEMBERED = 200


class OnlineSettings(Settings):
    learning_rate: float = Field(1.2e-3, gt=0, description="Muon's, at its peak.")
    momentum: float = Field(0.5, ge=0, lt=1, description="Muon's.")
    warmup_steps: int = Field(1, ge=1, description="Until the peak rate.")
    decay_share: float = Field(0.5, gt=0, le=1, description="The last part, in which it falls.")
    prompts: int = Field(8, ge=1, le=64, description="Groups in a step, on each rank.")
    group: int = Field(8, ge=2, le=64, description="Samples in a group.")
    clip: float = Field(0.2, gt=0, lt=1, description="How far a token's ratio may go from 1.")
    beta: float = Field(0.0, ge=0, description="The weight of the KL from the starting adapter.")
    max_tokens: int | None = Field(None, ge=1, description="Default: room for the longest example.")
    rehearsed: int = Field(1, ge=0, description="Earlier successes mixed into a step.")
    rehearsal: float = Field(0.2, ge=0, description="Their weight in the loss.")
    watched: int = Field(24, ge=0, description="Tasks set aside to find the best checkpoint.")


S = TypeVar("S", bound=OnlineSettings)


class Online(Method[S]):
    limits = Limits(retries=0, replans=0)
    environment: Environment
    tasks: Sequence[Task] = ()
    watched: Sequence[Task] = ()

    def proven_runs(self) -> list[Run]:
        right = {example.run_id for example in self.job.examples}
        return [run for run in self.job.traffic if run.id in right]

    def gather_tasks(self, runs: Sequence[Run], wanted: str, *, watch: bool = True) -> None:
        """The environment's training tasks, or without one, these runs replayed."""
        job = self.job
        self.environment = job.environment or Replay(runs, (e.run_id for e in job.examples))
        offered = islice(self.environment.tasks("train"), MOST_TASKS)
        tasks = [task for task in offered if same_request(task.request) not in job.reserved]
        if not tasks:
            lack = 'the environment has no "train" tasks' if job.environment else wanted
            raise BDIError(f"{self.name} has nothing to practise on: {lack}")
        random.Random(job.seed).shuffle(tasks)
        judged = [task for task in tasks if job.environment or task.reference is not None]
        self.watched = judged[: min(self.settings.watched, len(judged) // 4) * watch]
        aside = set(map(id, self.watched))
        self.tasks = [task for task in tasks if id(task) not in aside]
        source = "of the environment" if job.environment else "replayed from the logs"
        job.say(f"{self.name} practises on {len(self.tasks):,} tasks {source}.")

    def begin(self, policy: Policy) -> None:
        super().begin(policy)
        decoder: LocalDecoder | VllmDecoder
        if self.job.vllm:
            folder = self.job.checkpoints or Path(tempfile.mkdtemp())
            decoder = VllmDecoder(policy, self.job.vllm, folder / f"rank-{self.ranks.index}")
        else:
            decoder = LocalDecoder(policy)
        known = [*self.job.examples, *self.job.references]
        most = self.settings.max_tokens or room_for(known, self.style, policy.tokens.encode)
        self.sampler = Sampler(decoder, policy.tokens, self.style, most, self.limits)
        self.state.setdefault("reference", policy.weights())
        failing = self.state.setdefault("failing", {})
        self.curriculum = Curriculum(self.tasks, _size, _category, failing)
        self._successes: list[Sample] = []

    def objective(self, step: int) -> Objective:
        """The reference costs a pass, so where it only draws a curve it is read now and then."""
        wanted = self.settings.beta or step % _KL_EVERY == _KL_EVERY - 1
        reference = self.state["reference"] if wanted else None
        return Objective(clip=self.settings.clip, beta=self.settings.beta, reference=reference)

    def check(self) -> list[bool]:
        if not (tasks := self.watched[self.ranks.index :: self.ranks.count]):
            return []
        played = self.sampler.groups(self.environment, tasks, 1, random.Random(0), temperature=0)
        return [rollout.score >= 1 for [rollout] in played]

    def practise(self, done: float, rng: random.Random) -> list[list[Rollout]]:
        tasks = self.curriculum.draw(self.settings.prompts, done, rng)
        groups = self.sampler.groups(self.environment, tasks, self.settings.group, rng)
        for group in groups:
            self.curriculum.note(group[0].task, sum(r.score >= 1 for r in group) / len(group))
        return groups

    def note(self, lesson: Lesson, task: Task, best: Rollout | None) -> None:
        """Record that a lesson draws on a task, and keep the attempt that was right."""
        if isinstance(task.data, Run):
            lesson.runs.add(task.data.id)
        if best and best.turns:
            lesson.practised[task.request] = best.turns[0].text
            first = best.turns[0].sample
            self._successes = [*self._successes[-_REMEMBERED:], Sample(first.prompt, first.tokens)]

    def rehearsed(self, lesson: Lesson, rng: random.Random) -> Lesson:
        """Mix in logged successes, or without any, this training's own."""
        count, examples = self.settings.rehearsed, self.job.examples
        if lesson.samples and examples:
            chosen = rng.choices(examples, k=count)
            lesson.runs |= {example.run_id for example in chosen}
            old = [
                given(self.policy.tokens, e.prompt(self.style), e.text(self.style)) for e in chosen
            ]
        else:
            old = (
                rng.choices(self._successes, k=count) if lesson.samples and self._successes else []
            )
        lesson.samples += by_token(old, self.settings.rehearsal)
        return lesson


def _size(task: Task) -> float:
    """By the request alone, since TTRL must not look at a reference."""
    return len(task.request)


def _category(task: Task) -> str:
    return task.category

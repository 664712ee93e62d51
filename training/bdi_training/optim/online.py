"""The base class of on-policy methods, with their sampling, tasks, rehearsal and validation."""

import math
import random
from collections.abc import Sequence
from itertools import islice
from typing import TypeVar

from pydantic import Field

from bdi_plugin import Limits, Run
from bdi_plugin.extend import BDIError
from bdi_training.data.examples import PlanExample, token_limit_for
from bdi_training.data.splits import same_request
from bdi_training.environments.replay import Replay
from bdi_training.environments.types import Environment, Task
from bdi_training.job import Job
from bdi_training.optim.curriculum import Curriculum
from bdi_training.optim.decoders import LocalDecoder, VllmDecoder
from bdi_training.optim.method import (
    DecayShare,
    LearningRate,
    Method,
    MethodSettings,
    Momentum,
    WarmupSteps,
)
from bdi_training.optim.policy import LoraPolicy
from bdi_training.optim.rollouts import Sampler
from bdi_training.optim.samples import (
    MOST_TOKENS,
    Rollout,
    Sample,
    TrainingBatch,
    by_token,
    supervised_sample,
)
from bdi_training.optim.update import Objective

MOST_TASKS = 20_000
_KL_EVERY = 5
_REMEMBERED = 200
_SHORT_MINUTES = 2.0


class OnlineSettings(MethodSettings):
    learning_rate: LearningRate = 1.2e-3
    momentum: Momentum = 0.5
    warmup_steps: WarmupSteps = 1
    decay_share: DecayShare = 0.5
    prompts: int = Field(8, ge=1, le=64, description="Groups in a step, on each rank.")
    group: int = Field(8, ge=2, le=64, description="Samples in a group.")
    clip: float = Field(
        0.2, gt=0, lt=1, description="How far a token's probability ratio may go from 1."
    )
    least_tokens: int = Field(
        32, ge=1, description="A shorter turn's loss is averaged as if it had this many tokens."
    )
    beta: float = Field(0.0, ge=0, description="The weight of the KL from the starting adapter.")
    max_tokens: int | None = Field(
        None,
        ge=1,
        description="The most tokens in a completion. Default: room for the longest example.",
    )
    rehearsed: int = Field(1, ge=0, description="Earlier successes mixed into a step.")
    rehearsal: float = Field(0.2, ge=0, description="The loss weight of the rehearsed successes.")
    watched: int = Field(
        24, ge=0, description="Validation tasks, set aside to find the best checkpoint."
    )


S = TypeVar("S", bound=OnlineSettings)


class Online(Method[S]):
    """A method that learns from its own samples. A subclass must call `gather_tasks`.

    `tasks` are the training tasks, and `watched` are the validation tasks.
    """

    limits = Limits(retries=0, replans=0)
    environment: Environment
    tasks: Sequence[Task] = ()
    watched: Sequence[Task] = ()

    def __init__(self, job: Job, settings: S) -> None:
        if job.minutes < _SHORT_MINUTES:  # A full-size step and validation would use it up.
            fewer = {"watched": 0, "prompts": math.ceil(settings.prompts * job.minutes / 2) or 1}
            kept = settings.model_fields_set
            settings = settings.model_copy(update={k: fewer[k] for k in fewer.keys() - kept})
        super().__init__(job, settings)

    def proven_runs(self) -> list[Run]:
        """Return the logged runs that the job's examples were made from."""
        right = {example.run_id for example in self.job.examples}
        return [run for run in self.job.traffic if run.id in right]

    def gather_tasks(self, runs: Sequence[Run], wanted: str, *, watch: bool = True) -> None:
        """Take tasks from the environment, or from a replay of `runs` if there is none.

        With `watch`, some are set aside for validation. `wanted` is the remedy that the error
        suggests if the logs give no task.
        """
        job = self.job
        self.environment = job.environment or Replay(runs, (e.run_id for e in job.examples))
        offered = list(islice(self.environment.tasks("train"), MOST_TASKS))
        tasks = [task for task in offered if same_request(task.request) not in job.reserved]
        if shared := len(offered) - len(tasks):
            job.say(f"{shared:,} training tasks repeat a dev or test request: left out.")
        if not tasks:
            lack = 'give the environment "train" tasks of their own' if job.environment else wanted
            raise BDIError(f"{self.name} has nothing to practise on: {lack}")
        random.Random(job.seed).shuffle(tasks)
        judged = [task for task in tasks if job.environment or task.reference is not None]
        logged = {example.request for example in job.examples}
        judged.sort(key=lambda task: task.request in logged)
        self.watched = judged[: min(self.settings.watched, len(judged) // 4) * watch]
        aside = set(map(id, self.watched))
        self.tasks = [task for task in tasks if id(task) not in aside]
        source = "of the environment" if job.environment else "replayed from the logs"
        job.say(f"{self.name} practises on {len(self.tasks):,} tasks {source}.")

    def begin(self, policy: LoraPolicy) -> None:
        super().begin(policy)
        decoder: LocalDecoder | VllmDecoder
        if self.job.vllm:
            folder = self.job.checkpoints or self.job.output.with_name("rollouts")
            decoder = VllmDecoder(policy, self.job.vllm, folder / f"rank-{self.ranks.index}")
        else:
            decoder = LocalDecoder(policy)
        known = [*self.job.examples, *self.job.references]
        most = self.settings.max_tokens or token_limit_for(known, self.style, policy.tokens.encode)
        self.sampler = Sampler(decoder, policy.tokens, self.style, most, self.limits)
        self.state.setdefault("reference", policy.weights())
        failing = self.state.setdefault("failing", {})
        self.curriculum = Curriculum(self.tasks, _size, self.category, failing)
        self._successes: list[Sample] = []

    def category(self, task: Task) -> str:
        return task.category

    def sample_of(self, example: PlanExample) -> Sample | None:
        """Tokenise an example as a supervised sample, or return None if it is too long."""
        made = supervised_sample(
            self.policy.tokens, example.prompt(self.style), example.text(self.style)
        )
        most = min(self.policy.context, MOST_TOKENS)
        return made if len(made.prompt) + len(made.tokens) <= most else None

    def objective(self, step: int) -> Objective:
        """Return the loss options for this step.

        The KL from the reference costs a forward pass, so if `beta` is 0 it is measured only every
        few steps, for the logs.
        """
        wanted = self.settings.beta or step % _KL_EVERY == 1
        reference = self.state["reference"] if wanted else None
        chosen = self.settings.model_dump(include={"clip", "beta", "least_tokens"})
        return Objective(reference=reference, **chosen)

    def check(self) -> list[bool]:
        if not (tasks := self.watched[self.ranks.index :: self.ranks.count]):
            return []
        played = self.sampler.groups(self.environment, tasks, 1, random.Random(0), temperature=0)
        return [rollout.score >= 1 for [rollout] in played]

    def practise(self, done: float, rng: random.Random) -> list[list[Rollout]]:
        """Roll out a group for each task that the curriculum draws, and update the curriculum."""
        tasks = self.curriculum.draw(self.settings.prompts, done, rng)
        groups = self.sampler.groups(self.environment, tasks, self.settings.group, rng)
        for group in groups:
            self.curriculum.note(group[0].task, sum(r.score >= 1 for r in group) / len(group))
        return groups

    def note(self, batch: TrainingBatch, task: Task, best: Rollout | None) -> None:
        """Record the task's logged run in the batch, and keep the `best` rollout for rehearsal."""
        if isinstance(task.data, Run):
            batch.runs.add(task.data.id)
        if best and best.turns:
            batch.practised[task.request] = best.turns[0].text
            first = best.turns[0].sample
            self._successes = [*self._successes[-_REMEMBERED:], Sample(first.prompt, first.tokens)]

    def rehearsed(self, batch: TrainingBatch, rng: random.Random) -> TrainingBatch:
        """Add supervised samples of logged successes, or else of this training's own successes."""
        count, examples = self.settings.rehearsed, self.job.examples
        if batch.samples and examples:
            chosen = rng.choices(examples, k=count)
            batch.runs |= {example.run_id for example in chosen}
            old = [sample for example in chosen if (sample := self.sample_of(example))]
        else:
            old = rng.choices(self._successes, k=count) if batch.samples and self._successes else []
        batch.samples += by_token(old, self.settings.rehearsal)
        return batch


def _size(task: Task) -> float:
    """Measure a task by its request's length, since not every task has a reference plan."""
    return len(task.request)

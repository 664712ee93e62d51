"""The base class of on-policy methods, with their sampling, tasks, rehearsal and validation."""

import math
import random
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from statistics import fmean
from typing import Any, ClassVar, TypeVar

from pydantic import Field

from bdi_adapters.backend import Request
from bdi_adapters.line_grammar import line_grammar
from bdi_plugin import Limits, Run
from bdi_plugin.extend import BDIError, Scope, Transcript
from bdi_training.data.examples import PlanExample, token_limit_for
from bdi_training.data.splits import same_request
from bdi_training.environments.logged_turns import LoggedTurn, LoggedTurns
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
from bdi_training.optim.rollouts import Sampler, StageSampler
from bdi_training.optim.samples import (
    MOST_TOKENS,
    Rollout,
    Sample,
    TrainingBatch,
    by_token,
    in_doubt,
    supervised_sample,
    transcript_sample,
)
from bdi_training.optim.search import A
from bdi_training.optim.sweep import Sweep, are_long
from bdi_training.optim.update import Objective

MOST_TASKS = 20_000
ENOUGH_UNJUDGED = 200
USUAL_LINES = 3
"""About how many lines the adapter writes in a turn."""
_KL_EVERY = 6
_REMEMBERED = 200
_SHORT_MINUTES = 2.0
_LINE_TOKENS = 128


class OnlineSettings(MethodSettings):
    learning_rate: LearningRate = 1.2e-3
    momentum: Momentum = 0.5
    warmup_steps: WarmupSteps = 1
    decay_share: DecayShare = 0.5
    prompts: int = Field(8, ge=1, le=64, description="Groups sampled at once, on each rank.")
    updates: int = Field(
        2, ge=1, le=64, description="Steps that share those groups out. With 1, `clip` is idle."
    )
    group: int = Field(8, ge=2, le=64, description="Samples in a group.")
    search: bool = Field(
        False, description="End a group at its first success, and avoid its earlier failures."
    )
    temperature: float = Field(1.0, gt=0, le=2, description="The temperature of those samples.")
    heat: float = Field(
        1.6, ge=1, le=2, description="In long conversations, its factor while few turns fail."
    )
    revisits: int = Field(
        4, ge=0, description="In long conversations, the most times a missed turn is drawn again."
    )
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
        24, ge=0, description="Validation tasks, to find the best checkpoint. `ttrl` has none."
    )


S = TypeVar("S", bound=OnlineSettings)


@dataclass
class Experience(TrainingBatch):
    """What was sampled at once. Each of its `groups` has a total weight of at most 1."""

    groups: list[list[Sample]] = field(default_factory=list)


class Online(Method[S]):
    """A method that learns from its own samples. A subclass must call `gather_tasks`.

    `tasks` are the training tasks, and `watched` are the validation tasks.
    """

    on_transcripts: ClassVar[Mapping[str, Any]] = {
        "prompts": 48,
        "group": 16,
        "search": True,
        "watched": 0,
    }
    """The defaults that differ on transcripts."""
    limits = Limits(retries=0, replans=0)
    environment: Environment
    tasks: Sequence[Task] = ()
    watched: Sequence[Task] = ()
    sweep: Sweep | None = None

    def __init__(self, job: Job, settings: S) -> None:
        given = settings.model_dump(include=settings.model_fields_set & {*self.on_transcripts})
        usual = self.on_transcripts if job.transcript else {}
        if job.minutes < _SHORT_MINUTES:  # A full-size step and validation would use it up.
            fewer = math.ceil(settings.prompts * job.minutes / 2) or 1
            usual = {**usual, "watched": 0, "prompts": fewer}
        super().__init__(job, settings.model_copy(update={**usual, **given}))
        self._pending: list[TrainingBatch] = []

    @abstractmethod
    def explore(self, done: float, rng: random.Random) -> Experience:
        """Sample from the policy, and return what is to be learned from that."""

    def draw(self, step: int, done: float, rng: random.Random) -> TrainingBatch:
        """Return a share of the latest experience, and sample anew once all have been used."""
        if not self._pending:
            made = self.explore(done, rng)
            count = min(self.settings.updates, self.settings.prompts)
            least = self.settings.least_tokens
            groups, scale = [g for g in made.groups if g], count / max(len(made.groups), 1)
            for at in range(count):
                cut = (in_doubt(s, least) for group in groups[at::count] for s in group)
                own = [replace(s, weight=s.weight * scale) for s in cut if s.tokens]
                self._pending.append(TrainingBatch(own, made.figures, {*made.runs}, made.practised))
        return self._rehearsed(self._pending.pop(0), rng)

    @property
    def can_pause(self) -> bool:
        return not self._pending

    def proven_runs(self) -> list[Run]:
        """Return the logged runs that the job's examples were made from."""
        right = {example.run_id for example in self.job.examples}
        return [run for run in self.job.traffic if run.id in right]

    def gather_tasks(self, runs: Sequence[Run], wanted: str, *, labels: bool = True) -> None:
        """Take tasks from the environment, or from a replay of `runs` if there is none.

        With `labels`, some are set aside for validation. On transcripts, the replay is of the right
        turns, or without `labels` of the others first. `wanted` is the remedy if there is no task.
        """
        job = self.job
        if job.environment:
            self.environment = job.environment
        elif job.transcript:
            talks = [replace(one, taught=one.unjudged) for one in job.unjudged if not labels]
            talks += job.conversations if len(talks) < ENOUGH_UNJUDGED else ()
            self.environment = LoggedTurns(talks, job.catalog)
        else:
            self.environment = Replay(runs, (e.run_id for e in job.examples))
        offered = list(islice(self.environment.tasks("train"), MOST_TASKS))
        tasks = [task for task in offered if same_request(task.request) not in job.reserved]
        if shared := len(offered) - len(tasks):
            job.say(f"{shared:,} training tasks repeat a dev or test request: left out.")
        if not tasks:
            lack = 'give the environment "train" tasks of their own' if job.environment else wanted
            raise BDIError(f"{self.name} has nothing to practise on: {lack}")
        random.Random(job.seed).shuffle(tasks)
        judged = [
            task
            for task in tasks
            if job.environment or job.transcript or task.reference is not None
        ]
        logged = {example.request for example in job.examples}
        judged.sort(key=lambda task: task.request in logged)
        self.watched = judged[: min(self.settings.watched, len(judged) // 4) * labels]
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
        tokens, most = policy.tokens, self.settings.max_tokens
        self.sampler: Sampler
        if transcript := self.job.transcript:
            most = most or _LINE_TOKENS
            self.sampler = StageSampler(decoder, tokens, transcript, most, self.limits)
        else:
            known = [*self.job.examples, *self.job.references]
            most = most or token_limit_for(known, self.style, tokens.encode)
            self.sampler = Sampler(decoder, tokens, self.style, most, self.limits)
        self.state.setdefault("reference", policy.weights())
        failing = self.state.setdefault("failing", {})
        self.curriculum = Curriculum(self.tasks, self._size, self.category, failing)
        if self.job.transcript and self.tasks and are_long(self.tasks):
            seed, swept = f"{self.job.seed}/{self.ranks.index}", self.state.setdefault("sweep", {})
            self.sweep = Sweep(self.tasks, self.settings.revisits, seed, swept)
        self._successes: list[Sample] = []

    def _size(self, task: Task) -> float:
        """Measure a task by its request's length. In a conversation, that says little."""
        return 0 if self.job.transcript else len(task.request)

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
        wanted = self.settings.beta or step % _KL_EVERY == 2
        reference = self.state["reference"] if wanted else None
        chosen = self.settings.model_dump(include={"clip", "beta", "least_tokens"})
        return Objective(reference=reference, in_lanes=True, **chosen)

    def check(self) -> list[bool]:
        if not (tasks := self.watched[self.ranks.index :: self.ranks.count]):
            return []
        played = self.sampler.groups(self.environment, tasks, 1, random.Random(0), temperature=0)
        return [rollout.score >= 1 for [rollout] in played]

    def next_tasks(self, done: float, rng: random.Random) -> list[Task]:
        count = self.settings.prompts
        return self.sweep.draw(count) if self.sweep else self.curriculum.draw(count, done, rng)

    @property
    def temperature(self) -> float:
        """The temperature of the next samples, which is raised while a sweep finds few failures."""
        heated = self.sweep is not None and self.sweep.is_easy
        return self.settings.temperature * (self.settings.heat if heated else 1)

    def practise(self, done: float, rng: random.Random) -> list[list[Rollout]]:
        """Roll out a group for each of the next tasks, and note which of them failed."""
        tasks = self.next_tasks(done, rng)
        play = self.sampler.search if self.settings.search else self.sampler.groups
        size = self.settings.group
        groups = play(self.environment, tasks, size, rng, temperature=self.temperature)
        for group in groups:
            self.curriculum.note(group[0].task, fmean(r.score >= 1 for r in self.on_policy(group)))
            if self.sweep:
                self.sweep.note(group[0].task, [rollout.score >= 1 for rollout in group])
        return groups

    def line_request(self, prompt: str, scope: Scope, rng: random.Random) -> Request:
        """Return a request for one sample of the line that follows a transcript."""
        most, temperature = self.sampler.max_tokens, self.temperature
        return Request([], most, temperature, line_grammar(scope), rng.getrandbits(48), prompt)

    def on_policy(self, group: list[A]) -> list[A]:
        """Return the attempts that avoided no failure, which show how good the policy is."""
        return group[:1] if self.settings.search else group

    @property
    def usual_turns(self) -> int | None:
        """The turns that each episode's weight is shared among, or None for its own number.

        A failure on a transcript ends early. If its few lines weighed as much as a success's
        many, the right lines that both begin with would be unlearned.
        """
        return USUAL_LINES if self.job.transcript else None

    def note(self, batch: TrainingBatch, task: Task, best: Rollout | None) -> None:
        """Record the task's logged run in the batch, and keep the `best` rollout for rehearsal."""
        if isinstance(task.data, Run):
            batch.runs.add(task.data.id)
        elif isinstance(task.data, LoggedTurn):
            batch.runs.add(task.data.run_id)
        if best and best.turns and not self.job.transcript:
            batch.practised[task.request] = best.turns[0].text
            first = best.turns[0].sample
            self._successes = [*self._successes[-_REMEMBERED:], Sample(first.prompt, first.tokens)]

    def _rehearsed(self, batch: TrainingBatch, rng: random.Random) -> TrainingBatch:
        """Add supervised samples of logged successes, or else of this training's own successes."""
        job, count = self.job, self.settings.rehearsed
        if not batch.samples:
            return batch
        if job.transcript and job.conversations:
            talks = rng.choices(job.conversations, k=count)
            batch.runs |= {run for one in talks for run in one.taught.values()}
            windows = ([*Transcript(c.thread, job.transcript).samples(c.taught)] for c in talks)
            old = [transcript_sample(self.policy.tokens, rng.choice(w)) for w in windows if w]
        elif job.examples:
            chosen = rng.choices(job.examples, k=count)
            batch.runs |= {example.run_id for example in chosen}
            old = [sample for example in chosen if (sample := self.sample_of(example))]
        else:
            old = rng.choices(self._successes, k=count) if self._successes else []
        batch.samples += by_token(old, self.settings.rehearsal)
        return batch

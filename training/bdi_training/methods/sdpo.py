"""SDPO (arXiv 2601.20802): self-distillation from a teacher shown feedback or a right plan."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from peft import load_peft_weights, set_peft_model_state_dict
from pydantic import Field

from bdi_adapters.prompt_format import Chat, appended
from bdi_adapters.tokens import common_length
from bdi_plugin import Run
from bdi_plugin.extend import clipped
from bdi_training.data.examples import PlanExample
from bdi_training.job import NO_EXAMPLES, Job, Requirements, Trained
from bdi_training.methods import sft
from bdi_training.methods.chain import from_a_warm_start
from bdi_training.optim.objectives import Divergence, advantages
from bdi_training.optim.online import Online, OnlineSettings
from bdi_training.optim.policy import LoraPolicy
from bdi_training.optim.samples import Rollout, Sample, TrainingBatch, supervised_sample
from bdi_training.optim.update import Objective

_TEACHER_TEST_EXAMPLES = 8
_TEACHING_SHARE = 0.3


class SdpoSettings(OnlineSettings):
    divergence: Divergence = Field(
        "jensen-shannon", description="The distillation loss: `jensen-shannon` or `reverse-kl`."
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


def with_plan(chat: Chat, plan: str) -> Chat:
    return appended(chat, f"This plan is right:\n{plan}")


def with_feedback(chat: Chat, notes: Sequence[str]) -> Chat:
    return appended(chat, "\n- ".join(["Another attempt went wrong:", *map(clipped, notes[:5])]))


def hint_for(group: Sequence[Rollout], rollout: Rollout, turn: int) -> str | list[str] | None:
    """Return what the teacher is shown for a turn: a right plan, a list of feedback, or None.

    A plan from a successful rollout of the same prompt comes first, then the logged right plan.
    The failed attempt itself is never shown.
    """
    chat = rollout.turns[turn].request.chat
    for sibling in (other for other in group if other is not rollout and other.score >= 1):
        for sampled in (one for one in sibling.turns if one.request.chat == chat):
            return sampled.text
    if rollout.score >= 1:
        return None
    run, logged = rollout.run, rollout.task.data
    notes = [problem.message for one in run.turns for problem in one.problems]
    if isinstance(logged, Run):
        # A replay's tool errors are artificial. The logged run has the real ones, and comments.
        if rollout.task.reference is not None and not turn:
            return rollout.task.reference.to_text()
        notes += [one.comment for one in logged.feedback if one.comment]
        run = logged
    notes += [f"{call.tool}: {call.error}" for call in run.steps if call.error]
    return notes or None


def until_it_strays(sample: Sample, right: Sequence[int]) -> Sample:
    """Cut a sample after its first token that differs from the right plan.

    Beyond that token, a teacher that was shown the right plan can only guess.
    """
    end = common_length(sample.tokens, right) + 1
    return replace(sample, tokens=sample.tokens[:end], logprobs=(sample.logprobs or ())[:end])


class Sdpo(Online[SdpoSettings]):
    name = "sdpo"

    def __init__(self, job: Job, settings: SdpoSettings) -> None:
        super().__init__(job, settings)
        proven = {run.id for run in self.proven_runs()}
        self.gather_tasks(
            [run for run in job.traffic if run.id in proven or _has_feedback(run)],
            f"give --env, comment on the runs that went wrong, or {NO_EXAMPLES}",
        )
        whole = [example for example in job.examples or job.references if example.plan.steps]
        self.shown = random.Random(job.seed).sample(
            whole, min(len(whole), 4 * settings.lessons + _TEACHER_TEST_EXAMPLES)
        )
        self.taught: Trained | None = None
        self.folder = job.output.with_name(f"{job.output.name}-teacher")

    def prepare(self) -> None:
        """Fine-tune the teacher to copy a plan from its prompt, which a small model must learn.

        Half of the examples show another request's plan, so that they cannot be solved from memory.
        """
        job, count = self.job, self.settings.lessons
        short = sorted(
            self.shown[_TEACHER_TEST_EXAMPLES:] or self.shown, key=lambda e: len(e.plan.to_text())
        )
        if not (short := short[: max(len(short) * 3 // 4, 1)]) or not count:
            return
        rng, hinted = random.Random(job.seed), list[PlanExample]()
        for at, example in enumerate(rng.choices(short, k=count)):
            hinted.append(self._hinted(example, rng.choice(short) if at % 2 else example))
        for fix in job.fixes[: count // 4]:
            notes = [str(problem) for problem in fix.problems]
            hinted.append(replace(fix, said=with_feedback(fix.said, notes), later=()))
        teacher_job = replace(
            job,
            examples=hinted,
            references=(),
            minutes=_TEACHING_SHARE * job.minutes,
            output=self.folder,
            settings={
                "rank": self.settings.rank,
                "steps": -(-len(hinted) // 4),
                "warmup_steps": 2,
            },
            checkpoints=job.checkpoints and job.checkpoints / "teacher",
            tensorboard=None,
            say=lambda _: None,
            progress=lambda done, _: job.progress(_TEACHING_SHARE * done, "teaching the teacher"),
            curves=lambda _, *point: job.curves("teacher", *point),
        )
        self.taught = sft.train(teacher_job)

    def _hinted(self, example: PlanExample, answer: PlanExample) -> PlanExample:
        """Make an example with `example`'s request, whose hint and target are `answer`'s plan."""
        hint = with_plan([{"role": "user", "content": ""}], answer.text(self.style))[0]["content"]
        if example.goal:
            return replace(answer, said=example.said, goal=example.goal + hint)
        return replace(answer, said=with_plan(example.said, answer.text(self.style)), goal="")

    def begin(self, policy: LoraPolicy) -> None:
        super().begin(policy)
        if "teacher" not in self.state:
            with policy.using_weights(policy.weights()):
                if self.taught:
                    set_peft_model_state_dict(policy.model, load_peft_weights(str(self.folder)))
                self.state["teacher"] = policy.weights()
            self._measure_teacher()
        self.state["teacher"] = {n: w.to(policy.device) for n, w in self.state["teacher"].items()}

    def _measure_teacher(self) -> None:
        policy, style = self.policy, self.style
        if not (
            tried := [(e.prompt(style), e.text(style)) for e in self.shown[:_TEACHER_TEST_EXAMPLES]]
        ):
            self.job.say("Warning: with no right plan logged, the teacher is untaught and untried.")
            return
        student = policy.likelihood(
            [supervised_sample(policy.tokens, chat, text) for chat, text in tried]
        )
        with policy.using_weights(self.state["teacher"]):
            told = [
                supervised_sample(policy.tokens, with_plan(chat, text), text)
                for chat, text in tried
            ]
            teacher = policy.likelihood(told)
        self.job.say(
            f"A right plan costs the teacher {-teacher:.3f} nats a token, and the student "
            f"{-student:.3f}." + " Warning: the teacher has no advantage." * (teacher <= student)
        )

    def draw(self, step: int, done: float, rng: random.Random) -> TrainingBatch:
        groups, batch = self.practise(done, rng), TrainingBatch()
        if self.taught and not step:
            batch.runs |= set(self.taught.runs)
        for group in groups:
            self.note(batch, group[0].task, next((r for r in group if r.score >= 1), None))
            if not all(rollout.score >= 1 for rollout in group):
                batch.samples += self._samples(group, 1 / len(groups) / len(group))
        batch.figures = {"reward": fmean(r.score for group in groups for r in group)}
        return self.rehearsed(batch, rng)

    def _samples(self, group: list[Rollout], weight: float) -> Iterator[Sample]:
        """Yield a group's distillation samples, and its GRPO samples if those are blended in.

        A small teacher gains little from feedback, so only one rollout in a group is given it.
        """
        blend, tokens, advised = self.settings.grpo, self.policy.tokens, None
        for rollout, advantage in zip(group, advantages([r.score for r in group]), strict=True):
            for at, sampled in enumerate(rollout.turns):
                share = weight / len(rollout.turns)
                if blend * advantage:
                    yield replace(sampled.sample, weight=share, advantage=blend * advantage)
                if blend == 1 or (hint := hint_for(group, rollout, at)) is None:
                    continue
                sample = sampled.sample
                if isinstance(hint, str):
                    chat = with_plan(sampled.request.chat, hint)
                    sample = until_it_strays(sample, tokens.completion(hint))
                elif (advised := advised or rollout) is rollout:
                    chat = with_feedback(sampled.request.chat, hint)
                else:
                    continue
                teacher = tuple(tokens.prompt(chat))
                yield replace(sample, weight=share, advantage=0, teacher=teacher, distil=1 - blend)

    def objective(self, step: int) -> Objective:
        chosen = self.settings.model_dump(include={"top_k", "divergence"})
        return replace(super().objective(step), teacher=self.state["teacher"], **chosen)

    def after_step(self, figures: Mapping[str, float]) -> None:
        for name, weight in self.policy.trainable.items():
            self.state["teacher"][name].lerp_(weight.detach(), self.settings.ema)


def _has_feedback(run: Run) -> bool:
    commented = any(one.comment for one in run.feedback)
    return commented or any(c.error for c in run.steps) or any(t.problems for t in run.turns)


@Requirements(scored_runs="never")
def train(job: Job) -> Trained:
    return from_a_warm_start(Sdpo, job, SdpoSettings.of(job.settings))

"""SDPO (arXiv 2601.20802): self-distillation from a teacher shown feedback or a right plan."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

from bdi_adapters.prompt_format import Chat, appended
from bdi_adapters.tokens import common_length
from bdi_plugin import Run
from bdi_plugin.extend import clipped
from bdi_training.data.examples import PlanExample
from bdi_training.job import NO_EXAMPLES, Job, Requirements, Trained
from bdi_training.methods import sft
from bdi_training.methods.chain import from_a_warm_start
from bdi_training.methods.distillation import Distilling, SdpoSettings
from bdi_training.methods.transcript_sdpo import TranscriptSdpo, TranscriptSdpoSettings
from bdi_training.optim.samples import Rollout, Sample, supervised_sample

_TEACHER_TEST_EXAMPLES = 8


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


class Sdpo(Distilling[SdpoSettings]):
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
        self.taught = sft.train(self.teacher_job(len(hinted), examples=hinted, references=()))

    def _hinted(self, example: PlanExample, answer: PlanExample) -> PlanExample:
        """Make an example with `example`'s request, whose hint and target are `answer`'s plan."""
        hint = with_plan([{"role": "user", "content": ""}], answer.text(self.style))[0]["content"]
        if example.goal:
            return replace(answer, said=example.said, goal=example.goal + hint)
        return replace(answer, said=with_plan(example.said, answer.text(self.style)), goal="")

    def teacher_test(self) -> list[tuple[Sample, Sample]]:
        tokens, style = self.policy.tokens, self.style
        tried = ((e.prompt(style), e.text(style)) for e in self.shown[:_TEACHER_TEST_EXAMPLES])
        return [
            (
                supervised_sample(tokens, chat, text),
                supervised_sample(tokens, with_plan(chat, text), text),
            )
            for chat, text in tried
        ]

    def distilled(self, group: list[Rollout]) -> Iterator[tuple[Rollout, Sample]]:
        """A small teacher gains little from feedback, so only one rollout in a group gets it."""
        tokens, advised = self.policy.tokens, None
        for rollout in group:
            for at, sampled in enumerate(rollout.turns):
                sample, hint = sampled.sample, hint_for(group, rollout, at)
                if isinstance(hint, str):
                    chat = with_plan(sampled.request.chat, hint)
                    sample = until_it_strays(sample, tokens.completion(hint))
                elif hint and (advised := advised or rollout) is rollout:
                    chat = with_feedback(sampled.request.chat, hint)
                else:
                    continue
                teacher = tuple(tokens.prompt(chat))
                yield rollout, replace(sample, advantage=0, teacher=teacher, distil=1)


def _has_feedback(run: Run) -> bool:
    commented = any(one.comment for one in run.feedback)
    return commented or any(c.error for c in run.steps) or any(t.problems for t in run.turns)


@Requirements(reads_transcripts=True, prefers_plans=True, scored_runs="never")
def train(job: Job) -> Trained:
    if job.transcript:
        return from_a_warm_start(TranscriptSdpo, job, TranscriptSdpoSettings.of(job.settings))
    return from_a_warm_start(Sdpo, job, SdpoSettings.of(job.settings))

"""SDPO on transcripts: the teacher is shown the line that a successful sibling wrote."""

import math
import random
from collections.abc import Iterator
from dataclasses import replace

from pydantic import Field

from bdi_plugin.extend import MISTAKES, Conversation, Transcript, handover_of
from bdi_training.data.expert_lines import expert_lines
from bdi_training.job import NO_EXAMPLES, Job
from bdi_training.methods.distillation import Distilling, SdpoSettings, until_it_strays
from bdi_training.methods.transcript_sft import TranscriptSft, TranscriptSftSettings
from bdi_training.optim import loop
from bdi_training.optim.samples import Rollout, Sample, transcript_sample

_HINTED_SHARE, _TESTED_TURNS = 0.6, 4
_SURE = math.log(0.95)


class TranscriptSdpoSettings(SdpoSettings):
    lessons: int = Field(
        48, ge=0, description="Conversations that first train the teacher to use a hint."
    )
    refusals: float = Field(
        0.5, ge=0, description="The penalty for a line that was refused or failed, with no hint."
    )


def hint(line: str) -> str:
    return f"Hint: {line.strip()}\n"


def refused_line(rollout: Rollout) -> int | None:
    """Return the index of the first line that the verifier refused, or whose call failed."""
    run = rollout.run
    steps = [call.step for call in run.steps if call.attempted and not call.succeeded]
    steps += [problem.step for turn in run.turns for problem in turn.problems]
    # An adapter names its steps s1, s2, … as it writes them.
    found = [at for at in range(len(rollout.turns)) if f"s{at + 1}" in steps]
    return found[0] if found else len(rollout.turns) - 1 if handover_of(run) in MISTAKES else None


class _TeacherSft(TranscriptSft):
    """Teaches copying a hint. Half of the hints are another turn's, so that memory cannot help."""

    def _samples(self, conversation: Conversation, rng: random.Random) -> list[Sample]:
        def lines_of(one: Conversation) -> list[tuple[str, bool]]:
            return next(Transcript(one.thread, self.format).samples(one.taught), [])

        others = [t for c in rng.choices(self.conversations, k=3) for t, own in lines_of(c) if own]
        hinted = []
        for text, learned in lines_of(conversation):
            if learned and rng.random() < _HINTED_SHARE:
                text = rng.choice(others) if others and rng.random() < 0.5 else text
                hinted += [(hint(text), False), (text, True)]
            else:
                hinted.append((text, learned))
        return [transcript_sample(self.tokens, hinted)] if hinted else []


class TranscriptSdpo(Distilling[TranscriptSdpoSettings]):
    def __init__(self, job: Job, settings: TranscriptSdpoSettings) -> None:
        super().__init__(job, settings)
        self.gather_tasks((), f"give --env, or {NO_EXAMPLES}")

    def prepare(self) -> None:
        if self.settings.lessons and self.settings.grpo < 1:
            job = self.teacher_job(self.settings.lessons)
            self.taught = loop.run(_TeacherSft, job, TranscriptSftSettings.of(job.settings))

    def teacher_test(self) -> list[tuple[Sample, Sample]]:
        assert self.job.transcript is not None
        tokens = self.policy.tokens

        def sample(prompt: str, line: str) -> Sample:
            return Sample(tuple(tokens.prompt([], prompt)), tuple(tokens.line(line)))

        return [
            (sample(line.prompt, line.text), sample(line.prompt + hint(line.text), line.text))
            for one in self.job.conversations[-_TESTED_TURNS:]
            for line in expert_lines(one.thread, min(one.taught), self.job.transcript)
        ]

    def distilled(self, group: list[Rollout]) -> Iterator[tuple[Rollout, Sample]]:
        """A small teacher cannot read an error, so a refused line with no hint is penalised."""
        tokens = self.policy.tokens
        for rollout in group:
            successes = (other for other in group if other is not rollout and other.score >= 1)
            right = {one.request.opening: one for other in successes for one in other.turns}
            for at, sampled in enumerate(rollout.turns):
                sample, opening = sampled.sample, sampled.request.opening
                if (shown := right.get(opening)) is None:
                    if self.settings.refusals and not right and at == refused_line(rollout):
                        yield rollout, replace(sample, advantage=-self.settings.refusals)
                elif shown.text != sampled.text or sum(sample.logprobs or ()) < _SURE:
                    teacher = tuple(tokens.prompt([], opening + hint(shown.text)))
                    sample = until_it_strays(sample, shown.sample.tokens)
                    yield rollout, replace(sample, advantage=0, teacher=teacher, distil=1)

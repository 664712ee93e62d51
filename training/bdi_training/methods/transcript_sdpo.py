"""SDPO on transcripts: the teacher is shown the line that a successful sibling wrote."""

import math
import random
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import ClassVar

from pydantic import Field

from bdi_adapters.tokens import common_length
from bdi_plugin.extend import MISTAKES, Conversation, Transcript, handover_of
from bdi_training.job import NO_EXAMPLES, Job
from bdi_training.methods.distillation import Distilling, SdpoSettings
from bdi_training.methods.transcript_sft import TranscriptSft, TranscriptSftSettings
from bdi_training.optim import loop
from bdi_training.optim.samples import Rollout, Sample, SampledTurn, transcript_sample
from bdi_training.optim.update import Objective

_HINTED_SHARE, _TESTED_LINES = 0.6, 8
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


def _right_lines(rollouts: Iterable[Rollout]) -> dict[str, SampledTurn]:
    """Return the lines of the successes, by the transcript before each."""
    return {line.request.opening: line for one in rollouts if one.score >= 1 for line in one.turns}


def _accepted_lines(rollouts: Iterable[Rollout]) -> dict[str, SampledTurn]:
    """Return the lines that came before a refused one, by the transcript before each."""
    before = (one.turns[: refused_line(one) or 0] for one in rollouts)
    return {line.request.opening: line for lines in before for line in lines}


def _corrected(sample: Sample, right: Sample) -> Sample:
    """End a sample at its first wrong token, and put the right one there.

    The distributions are distilled at the same places, and `where_better` compares right tokens.
    """
    end = common_length(sample.tokens, right.tokens) + 1
    return replace(sample, tokens=right.tokens[:end], logprobs=None)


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
    on_transcripts: ClassVar = {
        **Distilling.on_transcripts,
        # The other divergences have almost no gradient where the student is sure of a wrong token.
        "divergence": "forward-kl",
        # The student takes a hint for a call that was made, and its average soon does so too.
        "ema": 0.0,
    }
    untried = "The teacher is untried, because no group of the first samples had mixed outcomes."

    def __init__(self, job: Job, settings: TranscriptSdpoSettings) -> None:
        super().__init__(job, settings)
        self.gather_tasks((), f"give --env, or {NO_EXAMPLES}")

    def prepare(self) -> None:
        if self.settings.lessons and self.settings.grpo < 1:
            job = self.teacher_job(self.settings.lessons)
            self.taught = loop.run(_TeacherSft, job, TranscriptSftSettings.of(job.settings))

    def teacher_test(self) -> list[tuple[Sample, Sample]]:
        """Take right lines that a sibling got wrong, as the student knows its lessons by heart."""
        tokens, missed = self.policy.tokens, dict[str, str]()
        for group in self.practise(0, random.Random(self.job.seed)):
            right = _right_lines(group)
            for sampled in (one for rollout in group if rollout.score < 1 for one in rollout.turns):
                if (shown := right.get(sampled.request.opening)) and shown.text != sampled.text:
                    missed[sampled.request.opening] = shown.text.strip()

        def sample(prompt: str, line: str) -> Sample:
            return Sample(tuple(tokens.prompt([], prompt)), tuple(tokens.line(line)))

        return [
            (sample(prompt, line), sample(prompt + hint(line), line))
            for prompt, line in islice(missed.items(), _TESTED_LINES)
        ]

    def objective(self, step: int) -> Objective:
        """A converged student knows most of a line better than a briefly trained teacher does."""
        return replace(super().objective(step), where_better=True)

    def distilled(self, group: list[Rollout]) -> Iterator[tuple[Rollout, Sample]]:
        """Use the errors where no sibling succeeded, though a small teacher cannot read them.

        The hint for a refused line is then one that was accepted there, or else it is penalised.
        """
        tokens, right, accepted = self.policy.tokens, _right_lines(group), _accepted_lines(group)
        for rollout in group:
            refused = None if right else refused_line(rollout)
            for at, sampled in enumerate(rollout.turns):
                sample, opening = sampled.sample, sampled.request.opening
                if (shown := (accepted if at == refused else right).get(opening)) is None:
                    if self.settings.refusals and at == refused:
                        yield rollout, replace(sample, advantage=-self.settings.refusals)
                elif shown.text != sampled.text or sum(sample.logprobs or ()) < _SURE:
                    teacher = tuple(tokens.prompt([], opening + hint(shown.text)))
                    sample = _corrected(sample, shown.sample)
                    yield rollout, replace(sample, advantage=0, teacher=teacher, distil=1)

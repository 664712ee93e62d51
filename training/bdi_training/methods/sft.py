"""Supervised fine-tuning on the plans of successful runs."""

import math
import random

from pydantic import Field

from bdi_adapters.tokens import tokens_of
from bdi_plugin.extend import BDIError
from bdi_training.data.examples import PlanExample
from bdi_training.job import NO_EXAMPLES, Job, Requirements, Trained
from bdi_training.methods.transcript_sft import TranscriptSft, TranscriptSftSettings
from bdi_training.optim import loop
from bdi_training.optim.method import Method, MethodSettings
from bdi_training.optim.samples import (
    MOST_TOKENS,
    Sample,
    TrainingBatch,
    by_token,
    supervised_sample,
)


class SftSettings(MethodSettings):
    batch: int = Field(4, ge=1, description="Examples in a step, on each rank.")
    epochs: float = Field(4, gt=0, description="The most passes over the examples.")
    least_steps: int = Field(
        60, ge=1, description="The fewest steps, even if they exceed `epochs`."
    )
    max_tokens: int = Field(MOST_TOKENS, ge=1, description="Longer examples are left out.")


class Sft(Method[SftSettings]):
    name = "sft"

    def __init__(self, job: Job, settings: SftSettings) -> None:
        super().__init__(job, settings)
        if not (examples := job.lessons):
            raise BDIError(f"there is nothing to train on; {NO_EXAMPLES}")
        tokens, style = tokens_of(job.base, job.revision), self.style
        # A subgoal that many runs share is one example, which stands for them all.
        self.sources: dict[Sample, list[PlanExample]] = {}
        for e in examples:
            self.sources.setdefault(
                supervised_sample(tokens, e.prompt(style), e.text(style)), []
            ).append(e)
        most = settings.max_tokens
        self.rows = [row for row in self.sources if len(row.prompt) + len(row.tokens) <= most]
        if not self.rows:
            raise BDIError(
                f"every run is longer than {most:,} tokens; raise the setting max_tokens"
            )
        if left_out := len(self.sources) - len(self.rows):
            job.say(f"{left_out:,} runs are over {most:,} tokens: left out.")
        needed = math.ceil(settings.epochs * len(self.rows) / settings.batch / self.ranks.count)
        # Each rank read the logs for itself, and they may have grown meanwhile.
        self.steps = self.ranks.first(settings.steps or max(needed, settings.least_steps))
        self._order: tuple[int, list[Sample]] = (-1, [])

    def draw(self, step: int, done: float, rng: random.Random) -> TrainingBatch:
        first = (step * self.ranks.count + self.ranks.index) * self.settings.batch
        rows = [self._row(at) for at in range(first, first + self.settings.batch)]
        seen = [example for row in rows for example in self.sources[row]]
        return TrainingBatch(
            by_token(rows),
            runs={example.run_id for example in seen},
            practised={e.request: e.plan.to_text() for e in seen if not (e.run_id or e.goal)},
        )

    def _row(self, at: int) -> Sample:
        epoch, place = divmod(at, len(self.rows))
        if self._order[0] != epoch:
            shuffled = random.Random(f"{self.job.seed}/{epoch}").sample(self.rows, len(self.rows))
            self._order = (epoch, shuffled)
        return self._order[1][place]


@Requirements(reads_transcripts=True, chooses_prompt=True)
def train(job: Job) -> Trained:
    settings: SftSettings | TranscriptSftSettings
    if job.transcript:
        trained = loop.run(TranscriptSft, job, settings := TranscriptSftSettings.of(job.settings))
    else:
        trained = loop.run(Sft, job, settings := SftSettings.of(job.settings))
    if settings.steps is None and trained.settings["steps"] < settings.least_steps / 2:
        job.say(
            f"Warning: it takes about {settings.least_steps} steps to learn; give more --minutes."
        )
    return trained

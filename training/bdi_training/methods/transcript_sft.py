"""Supervised fine-tuning on conversation transcripts, with loss on the adapter's lines only."""

import math
import random
from dataclasses import replace
from functools import lru_cache
from statistics import fmean

from pydantic import Field

from bdi_adapters.tokens import tokens_of
from bdi_plugin.extend import Conversation, Transcript
from bdi_training.data.swapping import ValueSwapper
from bdi_training.job import Job
from bdi_training.optim.lanes import LANES
from bdi_training.optim.method import Method, MethodSettings
from bdi_training.optim.samples import (
    MOST_TOKENS,
    Sample,
    TrainingBatch,
    by_token,
    transcript_sample,
)

_SURVEYED, _SWAP_SOURCES, _MOST_WINDOWS = 100, 3_000, 2
_BLOCK = 32
# A short training learns more from smaller, bolder steps.
_SHORT_MINUTES, _WHEN_SHORT = 5, {"step_tokens": 384, "learning_rate": 4e-3}


class TranscriptSftSettings(MethodSettings):
    batch: int | None = Field(None, ge=1, description="Conversations in a step, on each rank.")
    step_tokens: int = Field(
        512, ge=1, description="Roughly the tokens in a step, if `batch` is not set."
    )
    epochs: float = Field(6, gt=0, description="The most passes over the conversations.")
    least_steps: int = Field(
        60, ge=1, description="The fewest steps, even if they exceed `epochs`."
    )
    max_tokens: int = Field(MOST_TOKENS, ge=1, description="Longer samples are left out.")
    swap_share: float = Field(
        0.5,
        ge=0,
        le=1,
        description="The share of conversations whose values are swapped, after epoch 1.",
    )


class TranscriptSft(Method[TranscriptSftSettings]):
    name = "sft"

    def __init__(self, job: Job, settings: TranscriptSftSettings) -> None:
        if job.minutes < _SHORT_MINUTES:
            given = settings.model_dump(include=settings.model_fields_set)
            settings = settings.model_copy(update=_WHEN_SHORT | given)
        super().__init__(job, settings)
        assert job.transcript is not None
        self.format, self.tokens = job.transcript, tokens_of(job.base, job.revision)
        self.conversations = job.conversations
        self.swapper = ValueSwapper([one.thread for one in job.conversations[-_SWAP_SOURCES:]])
        rng = random.Random(0)
        surveyed = rng.sample(self.conversations, min(_SURVEYED, len(self.conversations)))
        size = fmean(sum(len(s.tokens) for s in self._samples(one, rng)) for one in surveyed)
        per_lane = round(settings.step_tokens / (size + 1) / LANES) or 1
        # Each rank read the logs for itself, and they may have grown meanwhile.
        self.batch = self.ranks.first(settings.batch or LANES * per_lane)
        needed = math.ceil(
            settings.epochs * len(self.conversations) / self.batch / self.ranks.count
        )
        self.steps = self.ranks.first(settings.steps or max(needed, settings.least_steps))
        self._shuffled, self._block = lru_cache(1)(self._shuffle), lru_cache(1)(self._paired)

    def draw(self, step: int, done: float, rng: random.Random) -> TrainingBatch:
        first = (step * self.ranks.count + self.ranks.index) * self.batch
        samples, runs = list[Sample](), set[str]()
        for at in range(first, first + self.batch):
            epoch, place = divmod(at, len(self.conversations))
            one = self._block(epoch, place - place % _BLOCK)[place % _BLOCK]
            if epoch and rng.random() < self.settings.swap_share:
                one = replace(one, thread=self.swapper.swapped(one.thread, rng))
            samples += self._samples(one, rng)
            runs.update(one.taught.values())
        return TrainingBatch(by_token(samples), runs=runs)

    def _shuffle(self, epoch: int) -> list[Conversation]:
        """Shuffle an epoch. Time may end within the first, so that one favours what is new.

        It favours most the turns in which the host has shown what an adapter could not do.
        """
        rng, learned = random.Random(f"{self.job.seed}/{epoch}"), self.job.learned

        def key(one: Conversation) -> float:
            if epoch or all(run in learned for run in one.run_ids):
                return rng.random()
            return rng.random() * (0.1 if one.handed_over else 0.3)

        return sorted(self.conversations, key=key)

    def _paired(self, epoch: int, first: int) -> list[Conversation]:
        """Return a block of an epoch, shuffled in pairs of similar length so that no lane waits."""
        rng = random.Random(f"{self.job.seed}/{epoch}/{first}")
        block = self._shuffled(epoch)[first : first + _BLOCK]
        block.sort(key=lambda one: sum(len(s.tokens) for s in self._samples(one, rng)))
        pairs = [block[at : at + LANES] for at in range(0, len(block), LANES)]
        return [one for pair in rng.sample(pairs, len(pairs)) for one in pair]

    def _samples(self, conversation: Conversation, rng: random.Random) -> list[Sample]:
        """Tokenise at most two random windows of a conversation, so that no step takes minutes."""
        windows = list(Transcript(conversation.thread, self.format).samples(conversation.taught))
        chosen = rng.sample(windows, min(len(windows), _MOST_WINDOWS))
        samples = (transcript_sample(self.tokens, lines) for lines in chosen)
        return [one for one in samples if len(one.tokens) < self.settings.max_tokens]

"""Each setting of `sft` on transcripts changes what it is trained on, or the adapter's size."""

import json
import random
from dataclasses import replace

import pytest

from bdi_plugin import Catalog
from bdi_training.methods import sft
from bdi_training.methods.transcript_sft import TranscriptSft, TranscriptSftSettings
from benchmarks.training import transcript_job
from tests.conversations.florist import Florist, conversations


@pytest.fixture
def job(tiny, tmp_path):
    return transcript_job(tiny, conversations(40), Catalog(Florist().tools), 60, tmp_path / "out")


def tokens_drawn(job, **given):
    settings = {"epochs": 2, "least_steps": 1, "step_tokens": 1, **given}
    method = TranscriptSft(job, TranscriptSftSettings(**settings))
    batches = (method.draw(step, 0, random.Random(step)) for step in range(method.steps))
    return [[sample.tokens for sample in batch.samples] for batch in batches]


@pytest.mark.parametrize(
    "change",
    [
        {"batch": 3},
        {"step_tokens": 4_000},
        {"epochs": 3},
        {"least_steps": 50},
        {"max_tokens": 5},
        {"swap_share": 0},
    ],
    ids=str,
)
def test_a_setting_changes_the_samples(job, change):
    assert tokens_drawn(job) == tokens_drawn(job) != tokens_drawn(job, **change)


def test_the_rank_is_that_of_the_saved_adapter(job):
    sft.train(replace(job, settings={"steps": 1, "rank": 4}))
    assert json.loads((job.output / "adapter_config.json").read_text())["r"] == 4


def test_the_first_epoch_favours_hand_overs_and_then_other_new_conversations(job):
    talks = conversations(320)
    talks[:100] = [replace(one, handed_over=True) for one in talks[:100]]
    learned = {run for one in talks[200:] for run in one.taught.values()}
    method = TranscriptSft(
        replace(job, conversations=talks, learned=learned), TranscriptSftSettings(batch=128)
    )
    early = {int(run.partition("/")[0]) for run in method.draw(0, 0, random.Random(0)).runs}
    handed_over, new, old = (sum(seed // 100 == kind for seed in early) for kind in range(3))
    assert handed_over > 1.5 * new > 2.25 * old

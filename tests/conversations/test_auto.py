"""Which methods `auto` runs on transcripts that have no sandbox, and what it says of them."""

from dataclasses import replace

import pytest

from bdi_plugin import Catalog
from bdi_training.methods import auto
from benchmarks.training import transcript_job
from tests.conversations.florist import Florist, conversations

QUICK = {"sft": {"steps": 1}, "ttrl": {"steps": 1, "prompts": 2, "votes": 2, "max_tokens": 4}}


@pytest.mark.parametrize(
    ("count", "turn", "minutes", "method", "reason"),
    [
        (200, 1, 60, "sft+ttrl", "chose ttrl: 200 conversations have unscored turns"),
        (199, 1, 60, "sft", "ttrl: under 200 conversations have unscored turns"),
        (200, 2, 60, "sft", "ttrl: it has shown no gain on long conversations"),
        (200, 1, 2, "sft", "ttrl: under 2 minutes are left"),
    ],
)
def test_spare_time_goes_to_a_vote_on_short_unscored_turns(
    tiny, tmp_path, count, turn, minutes, method, reason
):
    (lesson, other), said = conversations(2), []
    job = transcript_job(tiny, [lesson], Catalog(Florist().tools), minutes, tmp_path / "adapter")
    unjudged = [replace(other, taught={}, unjudged={turn: f"run-{at}"}) for at in range(count)]
    trained = auto.train(replace(job, unjudged=unjudged, settings=QUICK, say=said.append))

    votes, text = method != "sft", " ".join(said)
    assert trained.method == method and reason in text
    assert any(run.startswith("run-") for run in trained.runs) == votes
    assert ("did not run ttrl, so the settings for it were not used" in text) != votes
    assert "did not run sft" not in text

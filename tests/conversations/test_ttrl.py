"""TTRL on transcripts: which line wins a vote, and how far a turn is played with no tools."""

import math
import random
from dataclasses import replace
from types import SimpleNamespace

import pytest
from transformers import AutoModelForCausalLM

from bdi_adapters.backend import Request
from bdi_plugin import Catalog
from bdi_plugin.extend import Call, Conversation, Exchange, Thread
from bdi_training import Task
from bdi_training.data.wording import Wording
from bdi_training.environments.imagined_turn import ImaginedTurn, Recollection
from bdi_training.methods import ttrl
from bdi_training.methods.line_vote import Ballot, LineVote
from bdi_training.methods.transcript_ttrl import TranscriptTtrl
from bdi_training.methods.ttrl import TtrlSettings
from bdi_training.optim import loop
from bdi_training.optim.curriculum import Curriculum
from bdi_training.optim.muon import Muon
from bdi_training.optim.online import Experience
from bdi_training.optim.samples import Sample, SampledTurn
from benchmarks.training import transcript_job
from tests.conversations.florist import Florist, conversations, learned
from tests.training.rooms import REQUESTS, line_tokens, logprob, make_undecided

REQUEST = "A red rose for Ada, please."


def sampled(text, chance):
    sample = Sample((0,), tuple(text.encode()), (math.log(chance),))
    return SampledTurn(Request([], 8), f"{text}\n", False, sample)


def vote(*lines):
    return LineVote([Ballot(sampled(t, p), t.lower(), faults) for t, p, faults in lines])


def imagined(request=REQUEST):
    threads = (one.thread for one in conversations(40))
    return ImaginedTurn(Task(request), Recollection(threads, learned()))


@pytest.mark.parametrize(
    ("lines", "winner", "decided"),
    [
        ([("rose", 0.99, 0)], "rose", True),
        ([("rose", 0.45, 0)], "rose", False),
        ([("rose", 0.45, 0), ("lily", 0.2, 0)], "rose", True),
        ([("lily", 0.4, 0), ("rose", 0.3, 0), ("Rose", 0.2, 0)], "rose", True),
        ([("lily", 0.4, 0), ("rose", 0.3, 0), ("rose", 0.3, 0)], "lily", True),
        ([("lily", 0.95, 1)], "lily", False),
        ([("lily", 0.95, 1), ("rose", 0.04, 0)], "rose", True),
        ([("lily", 0.3, 0), ("rose", 0.2, 0)], "lily", False),
    ],
)
def test_a_vote_weighs_each_call_by_its_chance_and_its_grounding(lines, winner, decided):
    assert (vote(*lines).winner.call, vote(*lines).decided) == (winner, decided)


def test_unusable_lines_cannot_win():
    held = vote(("", 0.9, 0))
    assert (held.winner, held.decided, held.agreement(exact=True)) == (None, False, [0])


@pytest.mark.parametrize(
    ("earlier", "line", "faults"),
    [
        ([], "flowers query rose", 0),
        ([], "flowers query roses", 0),
        ([], "flowers query lily", 2),
        ([], "flowers query rose garden", 1),
        (["flowers query rose"], "done", 2),
    ],
)
def test_a_line_s_faults_are_words_that_it_invents_or_passes_over(earlier, line, faults):
    before = [("user", f"User: {REQUEST}"), *(("adapter", one) for one in earlier)]
    assert Wording(conversations(200), learned()).faults(before, line) == faults


def test_a_phrase_that_is_cut_short_is_a_fault():
    def lesson(query):
        call = Call(tool="search_flowers", args={"query": query}, status="ok")
        return Conversation(Thread((Exchange("Iris and water", (call,)),)), taught={0: "run"})

    wording = Wording([lesson("iris or water lily")] * 3, learned())
    lines = ["iris or water lily", "water lily or iris", "iris or water"]
    before = [("user", "User: Water and iris")]
    assert [wording.faults(before, f"flowers query {one}") for one in lines] == [0, 0, 1]


def test_a_turn_goes_on_with_a_recalled_result():
    turn = imagined()
    assert turn.advance("flowers query Rose\n") and "red rose" in turn.transcript.lines[-1].text
    assert turn.advance("reserve bouquet @red rose; card Ada\n")
    assert turn.calls[-1].args == {"bouquet_id": "B-rose-07", "card": "Ada"}
    assert not turn.advance("reserve bouquet @red rose; card Ada\n") and not turn.advance("done\n")


def test_as_in_serving_a_read_is_repeated_only_after_a_write():
    turn = imagined()
    assert turn.advance("flowers query rose") and turn.advance("flowers query lily")
    assert turn.read("flowers query rose") is None
    assert turn.advance("reserve bouquet @red lily; card Ada") and turn.read("flowers query rose")


def test_equal_ids_from_one_recalled_result_make_no_repeat(monkeypatch):
    turn, reserve = imagined(), "reserve bouquet @red rose; card Ada"
    roses = turn.recollection.like("search_flowers", {"query": "rose"})
    monkeypatch.setattr(turn.recollection, "like", lambda *_: roses)
    assert turn.advance("flowers query rose") and turn.advance(reserve)
    assert turn.read(reserve) is None
    assert turn.advance("flowers query lily") and turn.read(reserve)


@pytest.mark.parametrize("line", ["flowers query fern", "weeds", "pay"])
def test_a_turn_ends_at_an_unknown_result_or_an_unusable_line(line):
    assert not imagined().advance(line)


def test_a_grounded_line_is_rewarded_over_a_confident_guess(tiny, tmp_path):
    job = transcript_job(tiny, conversations(40), Catalog(Florist().tools), 5, tmp_path)
    method = TranscriptTtrl(job, TtrlSettings(prompts=1))
    lines = [("flowers query lily", 0.95), ("flowers query rose", 0.04), ("done", 0.99)]
    lines.insert(2, ("reserve bouquet @red rose; card Ada", 0.99))
    method.curriculum = Curriculum([Task(REQUEST)], lambda _: 0, lambda _: "", {})
    method.sampler = SimpleNamespace(
        max_tokens=8,
        refresh=lambda: None,
        sample_outside_episodes=lambda requests: [sampled(*lines.pop(0)) for _ in requests],
    )
    [samples] = method.explore(0, random.Random(0)).groups
    signs = {bytes(one.tokens).decode(): one.advantage > 0 for one in samples if one.logprobs}
    assert signs == {"flowers query lily": False, "flowers query rose": True} and not lines


@pytest.mark.parametrize(("search", "rewarded"), [(True, []), (False, [b"rose"])])
def test_only_without_a_search_is_a_plain_majority_contrasted(tiny, tmp_path, search, rewarded):
    job = transcript_job(tiny, conversations(1), Catalog(Florist().tools), 5, tmp_path)
    method = TranscriptTtrl(job, TtrlSettings(search=search))
    samples = method.lesson(vote(("lily", 0.3, 0), ("rose", 0.6, 0)))
    assert [bytes(s.tokens) for s in samples if s.logprobs and s.advantage > 0] == rewarded
    assert any(s.logprobs is None for s in samples) == search


@pytest.mark.parametrize(
    ("ballots", "imitated"),
    [
        ([("rose", 0.6, 0)], [b"rose"]),
        ([("lily", 0.9, 1), ("rose", 0.09, 0)], [b"rose"]),
        ([("rose", 0.4, 0)], []),
    ],
)
def test_a_search_imitates_the_winner_of_a_decided_vote(tiny, tmp_path, ballots, imitated):
    job = transcript_job(tiny, conversations(1), Catalog(Florist().tools), 5, tmp_path)
    samples = TranscriptTtrl(job, TtrlSettings(search=True)).lesson(vote(*ballots))
    assert [bytes(one.tokens) for one in samples if not one.logprobs] == imitated


@pytest.mark.parametrize(("given", "steps"), [(None, 240), (7, 7)])
def test_the_steps_are_limited_unless_told(tiny, tmp_path, given, steps):
    job = transcript_job(tiny, conversations(1), Catalog(Florist().tools), 5, tmp_path)
    assert TranscriptTtrl(job, TtrlSettings(steps=given)).steps == steps


@pytest.mark.parametrize(
    ("agreed", "factors"),
    [
        ([0.94, 0.9], [1, 1, 1, 1]),
        ([1.0, 0.92], [0.2, 0.2, 0.2, 0.2]),
        ([1.0, 0.8], [0.2, 0.2, 1, 1]),
        ([0.8, 1.0], [1, 1, 1, 1]),
        ([0.91, 1.0], [1, 1, 0.2, 0.2]),
    ],
)
def test_steps_are_smaller_while_nearly_all_turns_have_agreed(
    tiny, tmp_path, monkeypatch, agreed, factors
):
    class Told(TranscriptTtrl):
        def explore(self, done, rng):
            figures = {"reward": next(shares), "sameness": 0.5}
            return Experience(figures=figures, groups=[[Sample((1,), (2, 3))]] * 2)

    shares, rates = iter(agreed), []
    job = transcript_job(tiny, conversations(1), Catalog(Florist().tools), 5, tmp_path)
    monkeypatch.setattr(Muon, "step", lambda own, *_: rates.append(own.param_groups[0]["lr"]))
    loop.run(Told, job, TtrlSettings(steps=4, learning_rate=0.001, decay_share=0.01))
    assert rates == pytest.approx([0.001 * factor for factor in factors])


def test_a_model_unlearns_the_value_that_nobody_said(tiny, tmp_path):
    def heat(room: str):
        """Turn a room's heating up."""

    call, requests = Call(tool="heat", args={"room": "hall"}, status="ok"), REQUESTS[:4]
    lessons = [Conversation(Thread((Exchange(r, (call,)),)), taught={0: r}) for r in requests]
    lines = ("heat room attic", "heat room hall")
    base = make_undecided(tiny, tmp_path / "base", line_tokens, lines)
    job = transcript_job(base, lessons, Catalog([heat]), 5, tmp_path / "adapter")
    settings = {"steps": 8, "prompts": 4, "learning_rate": 0.01, "rehearsed": 0}
    ttrl.train(replace(job, catalog=Catalog([heat]), settings=settings))

    model, said = (
        AutoModelForCausalLM.from_pretrained(base),
        line_tokens(base, requests[0], lines[1]),
    )
    before = logprob(model, *said).exp().item()
    model.load_adapter(str(job.output))
    assert before < 0.5 < logprob(model, *said).exp().item()

"""The order in which the turns of long conversations are practised."""

import random
from collections import Counter
from dataclasses import replace
from itertools import groupby, pairwise

import pytest

from bdi_plugin import Catalog
from bdi_plugin.extend import Conversation, Thread
from bdi_training.environments.types import Task
from bdi_training.methods import flow_grpo
from bdi_training.methods.transcript_srl import TranscriptSrl, _Attempt
from bdi_training.optim import loop
from bdi_training.optim.online import OnlineSettings
from bdi_training.optim.rollouts import StageSampler
from bdi_training.optim.samples import Rollout, Sample, SampledTurn
from bdi_training.optim.sweep import Sweep, are_long
from benchmarks.training import transcript_job
from tests.conversations.florist import Florist, thread


def turns(conversations, length, seed=0):
    """Every conversation opens with the same greeting."""
    tasks = []
    for number in range(conversations):
        history = []
        for request in ["Hello.", *(f"{number}, part {at}" for at in range(1, length))]:
            tasks.append(Task(request, history, data=number))
            history = [*history, ("user", request), {"role": "assistant", "content": "Yes?"}]
    random.Random(seed).shuffle(tasks)
    return tasks


@pytest.mark.parametrize(("length", "expected"), [(1, False), (4, False), (5, True)])
def test_conversations_are_long_from_five_turns(length, expected):
    assert are_long(turns(3, length)) is expected


@pytest.mark.parametrize("seed", range(10))
def test_a_pass_takes_each_turn_once_and_keeps_a_conversation_together(seed):
    tasks, rng = turns(9, 6, seed), random.Random(seed)
    sweep, drawn = Sweep(tasks, 4, str(seed), {}), []
    while len(drawn) < 2 * len(tasks):
        drawn += sweep.draw(rng.randint(1, 64))
    first = drawn[: len(tasks)]
    assert Counter(map(id, first)) == Counter(map(id, tasks))
    assert drawn[len(tasks) : 2 * len(tasks)] == first
    runs = [number for number, _ in groupby(task.data for task in first if task.history)]
    assert sorted(runs) == [*range(9)] != runs
    assert [len(task.history) for task in first] == [0, 2, 4, 6, 8, 10] * 9


@pytest.mark.parametrize(("revisits", "failures", "visits"), [(0, 9, 1), (2, 9, 3), (4, 1, 2)])
def test_a_missed_turn_comes_back_until_it_is_right_or_given_up(revisits, failures, visits):
    sweep = Sweep(turns(20, 6), revisits, "0", {})
    hard, seen = sweep.tasks[0], 0
    for _ in range(10):
        for task in sweep.draw(8):
            seen += task is hard
            sweep.note(task, [task is not hard or seen > failures, True])
    assert seen == visits


def test_missed_turns_leave_room_for_new_ones():
    sweep = Sweep(turns(20, 6), 4, "0", {})
    for task in (first := sweep.draw(8)):
        sweep.note(task, [False, True])
    assert sweep.draw(8) == first[:2] + sweep.tasks[8:14]


def test_a_sweep_resumes_from_its_state_even_with_fewer_tasks():
    sweep = Sweep(turns(20, 6), 4, "0", state := {})
    sweep.note(sweep.draw(100)[-1], [False, True])
    resumed, shrunk = (Sweep(turns(count, 6), 4, "0", {**state}) for count in (20, 2))
    assert resumed.draw(8) == sweep.draw(8)
    assert len(shrunk.draw(8)) == 8


def florist_job(base, folder, length):
    talks = [
        Conversation(
            Thread((thread(seed).exchanges * 2)[:length]),
            taught={turn: f"{seed}/{turn}" for turn in range(length)},
        )
        for seed in range(4)
    ]
    job = transcript_job(base, talks, catalog := Catalog(Florist().tools), 1440, folder)
    return replace(job, catalog=catalog)


@pytest.fixture
def practised(tiny, tmp_path, monkeypatch):
    """Trains on four conversations with scripted scores, and returns what each round asked for."""

    def run(length, scores, **settings):
        asked = []

        def search(sampler, environment, tasks, size, rng, *, temperature):
            asked.append(([task.data.run_id for task in tasks], temperature))
            return [[Rollout(task, 0, score=score) for score in scores] for task in tasks]

        monkeypatch.setattr(StageSampler, "search", search)
        chosen = flow_grpo.FlowGrpoSettings(steps=2, updates=1, prompts=6, **settings)
        loop.run(flow_grpo.FlowGrpo, florist_job(tiny, tmp_path, length), chosen)
        return asked

    return run


@pytest.mark.parametrize(
    ("length", "scores", "settings", "expected"),
    [
        (6, [1], {}, [1, 1.6]),
        (6, [1], {"temperature": 0.5, "heat": 2}, [0.5, 1]),
        (6, [0, 1], {}, [1, 1]),
        (3, [1], {}, [1, 1]),
    ],
)
def test_only_long_and_easy_conversations_are_heated(practised, length, scores, settings, expected):
    assert [temperature for _, temperature in practised(length, scores, **settings)] == expected


@pytest.mark.parametrize(("revisits", "again"), [(4, 2), (0, 0)])
def test_a_method_takes_a_whole_conversation_and_revisits_it(practised, revisits, again):
    (first, _), (second, _) = practised(6, [0, 1], revisits=revisits)
    assert first == [f"{first[0][0]}/{turn}" for turn in range(6)]
    assert [run for run in second if run in first] == first[:again]


@pytest.mark.parametrize(
    ("last_line", "heated", "again"), [([1], 1.6, 0), ([0.5, 1], 1, 2), ([0.5, 0.9], 1, 0)]
)
def test_srl_sweeps_and_revisits_a_turn_with_a_missed_line(
    tiny, tmp_path, monkeypatch, last_line, heated, again
):
    asked, line = [], SampledTurn(None, "done", False, Sample((1,), (2,), (-1.0,)))

    def groups(method, cuts, rng):
        request = method.line_request(cuts[0].line.prompt, cuts[0].line.scope, rng)
        asked.append(([cut.line.prompt for cut in cuts if not cut.depth], request.temperature))
        scores = (last_line if cut.line.text == "done" else [1] for cut in cuts)
        return [[_Attempt([line], score) for score in own] for own in scores]

    monkeypatch.setattr(TranscriptSrl, "_groups", groups)
    chosen = OnlineSettings(steps=2, updates=1, prompts=6)
    loop.run(TranscriptSrl, florist_job(tiny, tmp_path, 6), chosen)
    (first, cool), (second, temperature) = asked
    assert len(first) == 6 and all(b.startswith(a) for a, b in pairwise(first))
    assert (cool, temperature) == (1, heated)
    assert [prompt for prompt in second if prompt in first] == first[:again]

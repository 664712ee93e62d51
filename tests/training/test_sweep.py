"""The order in which the turns of long conversations are practised."""

import random
from collections import Counter
from itertools import groupby

import pytest

from bdi_training.environments.types import Task
from bdi_training.optim.sweep import Sweep, are_long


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


@pytest.mark.parametrize(("revisits", "failures", "visits"), [(0, 9, 1), (2, 9, 3), (4, 1, 2)])
def test_a_missed_turn_comes_back_until_it_is_right_or_given_up(revisits, failures, visits):
    sweep = Sweep(turns(20, 6), revisits, "0", {})
    hard, seen = sweep.tasks[0], 0
    for _ in range(10):
        for task in sweep.draw(8):
            seen += task is hard
            sweep.note(task, learnable=task is hard and seen <= failures)
    assert seen == visits


def test_missed_turns_leave_room_for_new_ones():
    sweep = Sweep(turns(20, 6), 4, "0", {})
    for task in (first := sweep.draw(8)):
        sweep.note(task, learnable=True)
    assert sweep.draw(8) == first[:2] + sweep.tasks[8:14]


def test_a_sweep_resumes_from_its_state_even_with_fewer_tasks():
    sweep = Sweep(turns(20, 6), 4, "0", state := {})
    sweep.note(sweep.draw(100)[-1], learnable=True)
    resumed, shrunk = (Sweep(turns(count, 6), 4, "0", {**state}) for count in (20, 2))
    assert resumed.draw(8) == sweep.draw(8)
    assert len(shrunk.draw(8)) == 8

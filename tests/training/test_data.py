"""Splits, fixes, and the replay of logs."""

import random

from hypothesis import given
from hypothesis import strategies as st

from bdi_adapters.prompt_format import PromptFormat
from bdi_plugin import Run, Store
from bdi_plugin.extend import Feedback
from bdi_plugin.testing import ScriptedModel
from bdi_training.data.dataset import collect
from bdi_training.data.splits import Splitter
from bdi_training.environments.replay import Replay
from bdi_training.evaluation.trials import in_environment
from tests.shop import PLAN, Agent

WORDS = st.lists(st.sampled_from("move refund late old box rug A17 B22 7".split()), min_size=1)


def sides(requests):
    splitter = Splitter()
    return [splitter.holds_out(Run(request=request)) for request in requests]


@given(st.lists(WORDS.map(" ".join)), st.lists(WORDS.map(" ".join)))
def test_a_request_keeps_its_side_as_the_logs_grow(early, late):
    again = sides([*early, *late, *early])
    assert again[: len(early)] == sides(early) == again[len(early) + len(late) :]


def test_near_duplicates_share_a_side_and_about_a_tenth_is_held_out():
    rng, held = random.Random(0), 0
    for _ in range(500):
        word = "".join(rng.choices("abcdefgh", k=8))
        same = [f"Ship {word} to A17", f"please ship {word} to A99!", f"To A17, SHIP the {word}"]
        [side] = set(sides(same))
        held += side
    assert 30 < held < 70


def test_one_form_of_request_with_many_values_is_not_held_out_whole():
    assert 10 < sum(sides(f"Renew card K{n}" for n in range(100, 400))) < 50


def test_a_replay_answers_from_the_log_and_calls_no_tool(shop):
    run = Agent("nodes", "sync", [PLAN], shop.tools)()
    replay, made = Replay([run], [run.id]), len(shop.calls)

    def wins(plan):
        [trial] = in_environment(ScriptedModel(lambda _: plan), replay, replay.tasks("train"))
        return trial.success

    assert wins(PLAN) and wins(PLAN.replace("s2.total", "42.5"))
    assert not wins(PLAN.replace("s2.total", "1")) and not wins("pass")
    assert not wins(f'{PLAN}\ns4 = email(to="x")')
    assert len(shop.calls) == made


def test_a_failed_plan_and_its_fix_become_a_retry_to_learn(shop):
    retried = Agent("nodes", "sync", ["s1 = nope()", PLAN], shop.tools)()
    wrong = Agent("nodes", "sync", ['s1 = stock(sku="MUG-1")'], shop.tools)("Pay ana@acme.com back")
    Store().feedback(retried.id, 1)
    Store().feedback(wrong.id, 0, "It should refund", PLAN)
    style, fixes = PromptFormat(retries=True), collect(Store().runs()).fixes
    assert [fix.text(style) for fix in fixes] == [PLAN, PLAN]
    (*_, failed, why), (*_, comment) = (fix.prompt(style) for fix in fixes)
    assert failed["content"] == "s1 = nope()" and "no tool `nope`" in why["content"]
    assert "It should refund" in comment["content"]


def test_a_first_attempt_may_stop_to_look_but_not_mend_a_failure(shop):
    run = Agent("nodes", "sync", [PLAN], shop.tools)()
    replay, (first, _, rest) = Replay([run], [run.id]), PLAN.partition("\n")

    def calls(*plans):
        [trial] = in_environment(ScriptedModel(list(plans)), replay, replay.tasks("train"))
        return trial.success, trial.model_calls

    assert calls(f"{first}\nlook = bdi.replan(_after=[s1])", rest) == (True, 2)
    assert calls(PLAN.replace("ana@", "bo@"), PLAN) == (False, 1)


def test_old_right_runs_outlast_newer_traffic(monkeypatch):
    monkeypatch.setattr("bdi_training.data.dataset._MOST_TRAFFIC", 2)
    runs = [Run(request=f"r{n}", status="completed", plan="pass") for n in range(5)]
    runs[0] = runs[0].but(feedback=[Feedback(score=1)])
    assert [run.request for run in collect(runs).traffic] == ["r0", "r3", "r4"]

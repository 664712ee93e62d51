"""From a file of conversations to the figures, through the command line."""

import json
import re
from pathlib import Path

import pytest

from bdi_adapters.manifest import Thresholds, WriteThreshold
from bdi_adapters.registry import Registry
from bdi_adapters.stages import MinConfidence
from bdi_plugin import Catalog, Run, Store
from bdi_plugin.records.thread import Exchange
from bdi_plugin.transcripts.builder import Transcript
from bdi_training.evaluation.figures import figures_of
from bdi_training.evaluation.gate import gate_verdict
from bdi_training.evaluation.replay import PlannedCall, ReplayAgent, ReplayedTurn
from bdi_training.evaluation.thresholds import (
    behind_cascade,
    calibrate_thresholds,
    explain,
    upper_bound,
    with_parent,
)
from bdi_training.evaluation.trials import trial_of
from bdi_training.methods import sft
from tests.conversations.florist import (
    Florist,
    conversations,
    learned,
    scripted_adapter,
    thread,
    write_logs,
)
from tests.models import BASE


@pytest.fixture
def imported(bdi):
    write_logs("logs.jsonl", range(30))
    assert bdi("import", "logs.jsonl", "--tools", "tools.json", "--score", 1).code == 0


def test_imported_conversations_keep_their_thread_order_and_tools(imported):
    runs = list(Store().runs(thread=next(Store().runs()).thread))
    assert [Exchange.of(run).request for run in runs] == [e.request for e in thread(0).exchanges]
    assert runs[1].plan.to_text() == "s1 = pay(order_id=seen.reserve.order_id)"
    assert not Catalog(runs[0].tools).writes("search_flowers")
    assert len({run.thread for run in Store().runs()}) == 30


def test_a_choice_from_a_list_is_lifted_as_a_choice(imported):
    plan = next(Store().runs()).plan
    assert [step.tool for step in plan.steps][-2:] == ["bdi.replan", "reserve"]
    assert plan.steps[-1].args == thread(0).calls[2].args


def test_importing_again_with_tools_declares_them_and_keeps_the_scores(bdi):
    write_logs("logs.jsonl", range(2))
    bdi("import", "logs.jsonl", "--score", 1)
    assert "6 of those already there" in bdi("import", "logs.jsonl", "--tools", "tools.json").out
    kept = [(run.score, Catalog(run.tools).writes("search_flowers")) for run in Store().runs()]
    assert kept == [(1, False)] * 6
    assert "of those" not in bdi("import", "logs.jsonl", "--tools", "tools.json").out


def test_a_bad_tools_file_imports_nothing(bdi):
    write_logs("logs.jsonl", range(2))
    Path("tools.json").write_text("[{")
    ran = bdi("import", "logs.jsonl", "--tools", "tools.json")
    assert ran.code == 2 and "tools.json" in ran.err and not list(Store().runs())


def test_the_export_is_what_training_reads(bdi, imported):
    assert bdi("export", "out.jsonl", "--format", "transcript").code == 0
    records = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    texts = {"".join(message["content"] for message in one["messages"]) for one in records}
    prompts = (Transcript(thread(seed), learned()).prompt() for seed in range(30))
    assert texts == {prompt.removesuffix("Agent: Goodbye.\n") for prompt in prompts}
    assert {one["held_out"] for one in records} == {False, True}


def test_the_doctor_points_out_a_tool_that_takes_prose(bdi, imported, minilm):
    finding = bdi("doctor", "--json").json["tools"]
    assert finding["state"] == "note" and "think (thought)" in finding["detail"]


def test_training_and_evaluating_a_tiny_model(bdi, imported, tiny):
    ran = bdi("train", "auto", "--base", tiny, "--set=sft.steps=2", "--gate-tasks=2", "--json")
    assert (ran.json["format"], ran.json["gate"]["candidate"]["tasks"]) == (3, 4)
    assert "reads only" in ran.err and "big model's calls" in ran.err
    assert "left to the host: think" in ran.err
    by_run = {run.id: run.thread for run in Store().runs()}
    trained = {by_run[run] for run in ran.json["runs"]}
    assert sum(thread in trained for thread in by_run.values()) == len(ran.json["runs"])
    Registry().promote("v0001", force=True)
    write_logs("dev.jsonl", [100, 101])
    figures = bdi("eval", "live", "--logs", "dev.jsonl", "--json").json["live"]
    assert figures["counts"]["floor"] == [6, 14] and figures["counts"]["wrong_writes"] == [0, 0]
    assert "reads only" in bdi("calibrate", "v0001", "--backend=local", "--tasks=2").err
    measured = Registry().recalibration("v0001", "local")
    assert measured.thresholds == Registry().manifest("v0001").thresholds


@pytest.mark.slow
def test_the_real_model_learns_the_conversations(bdi):
    # `think` is left to the host, so a turn that has it can never count as right.
    write_logs("logs.jsonl", range(120), thinks=False)
    bdi("import", "logs.jsonl", "--tools", "tools.json", "--score", 1)
    options = "--set sft.steps=24 --set sft.batch=3 --wrong-writes 0.1 --promote"
    assert bdi("train", "auto", "--base", BASE, *options.split()).code == 0
    write_logs("dev.jsonl", range(200, 210), thinks=False)
    figures = bdi("eval", "live", "--logs", "dev.jsonl", "--json").json["live"]
    assert figures["right"] >= 0.9 and figures["quiet"] == 1 and figures["big_calls"] < 0.7


def right_line(prompt):
    last = prompt.splitlines()[-1]
    colour, flower, name = re.match(r"User: A (\w+) (\w+) for (\w+)", prompt).groups()
    if last.startswith("User: A "):
        return f"flowers query {flower}"
    if last.startswith("< "):
        return f"reserve bouquet @{colour} {flower}; card {name}"
    return "pay" if last == "User: Yes." else "done"


def replayed(lines):
    logs = conversations(8)
    agent = ReplayAgent(scripted_adapter(lines)[0], Catalog(Florist().tools), logs)
    return [turn for turns in agent.replay(logs, 2) for turn in turns]


def test_the_figures_of_a_planner_that_makes_no_mistake():
    turns = replayed(right_line)
    counts = figures_of(turns, turns).as_dict()["counts"]
    # The host still makes the call that takes prose, once in each conversation.
    assert counts == {
        "right": [8, 16],
        "quiet": [8, 8],
        "wrong_writes": [0, 16],
        "big_calls": [32, 56],
        "floor": [24, 56],
    }


def test_always_passing_earns_nothing():
    turns = replayed(lambda _: "done")
    figures = figures_of(turns, turns)
    assert (figures.right.rate, figures.quiet.rate, figures.big_calls.rate) == (0, 1, 1)
    assert not gate_verdict([trial_of(turn) for turn in turns], None)["passed"]


def test_a_write_that_the_log_lacks_is_wrong():
    turns = replayed(lambda prompt: right_line(prompt).replace("card ", "card Mrs "))
    figures = figures_of(turns, turns)
    assert figures.wrong_writes == (8, 16)


def writing_turns(count, confidence, right):
    return [ReplayedTurn("", 1, (PlannedCall(confidence, True, right),), 1, Run())] * count


def test_the_write_threshold_is_the_lowest_that_keeps_to_the_rate():
    turns = writing_turns(300, 0.99, True) + writing_turns(30, 0.75, False)
    thresholds = calibrate_thresholds(turns, 0.02)
    assert (thresholds.for_writes(), thresholds.for_writes(0.2)) == (0.8, 0.1)
    figures = figures_of(turns, behind_cascade(turns, MinConfidence(0, 0.8)))
    assert (figures.wrong_writes, figures.big_calls) == ((0, 300), (360, 660))


def test_too_few_writes_cannot_show_a_rate():
    thresholds = calibrate_thresholds(writing_turns(40, 0.99, True), 0.02)
    assert thresholds.for_writes() > 1 and "reads only" in explain(thresholds)
    assert "takes at least 114" in explain(thresholds)
    assert "at least" not in explain(calibrate_thresholds(writing_turns(200, 1, False), 0.02))


def test_a_guessed_look_up_tells_a_wrong_write_from_a_right_one():
    def turns(count, read, right):
        planned = (PlannedCall(read, False, True), PlannedCall(1.0, True, right))
        return [ReplayedTurn("", 2, planned, 1, Run())] * count

    both = turns(200, 0.99, True) + turns(20, 0.55, False)
    thresholds = calibrate_thresholds(both, 0.02)
    assert thresholds.for_writes() == 0.6
    cut = behind_cascade(both, MinConfidence.of(thresholds))
    assert figures_of(both, cut).wrong_writes == (0, 200)
    # This is what an earlier release reads, and it must not take 0.6 for a line's threshold.
    assert Thresholds(**thresholds.model_dump(exclude={"joint_writes"})).for_writes() > 1


def test_conversations_that_begin_during_a_training_are_held_out(bdi, imported, tiny, monkeypatch):
    write_logs("later.jsonl", range(100, 103))
    bdi("import", "later.jsonl", "--tools", "tools.json", "--score", 1, "--home", "later")
    before, train = {run.id for run in Store().runs()}, sft.train

    def while_traffic_goes_on(job):
        Store()._write(list(Store("later").runs()))
        return train(job)

    monkeypatch.setattr(sft, "train", while_traffic_goes_on)
    ran = bdi("train", "auto", "--base", tiny, "--set=sft.steps=1", "--json")
    held = int(re.search(r"(\d+) conversations are held out", ran.err)[1])
    assert ran.json["gate"]["candidate"]["tasks"] == 2 * (held + 3)
    assert before.issuperset(ran.json["runs"])


@pytest.mark.parametrize(
    ("own", "parent", "writes"),
    [
        ((227, 2), (239, 1), True),
        ((227, 2), (100, 0), False),
        ((200, 5), (5000, 0), False),
        ((100, 0), (5000, 0), False),
    ],
)
def test_a_safe_parent_s_trials_make_up_for_too_few_but_not_for_bad_ones(own, parent, writes):
    def measured(turns, wrong):
        bound = upper_bound(wrong, turns)
        return Thresholds(
            joint_writes=[WriteThreshold(confidence=0.9, turns=turns, wrong=wrong, bound=bound)]
        )

    assert measured(*own).for_writes() > 1
    assert (with_parent(measured(*own), measured(*parent)).for_writes() == 0.9) == writes

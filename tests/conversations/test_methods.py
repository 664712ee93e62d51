"""The methods that sample, on transcripts, with a tiny model that really learns."""

import random
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoModelForCausalLM

from bdi_adapters.registry import Registry
from bdi_adapters.tokens import tokens_of
from bdi_plugin import Catalog, Limits
from bdi_plugin.transcripts.builder import Transcript
from bdi_training.data.expert_lines import expert_lines
from bdi_training.environments.logged_turns import LoggedTurns
from bdi_training.methods.flow_grpo import FlowGrpo, FlowGrpoSettings
from bdi_training.methods.transcript_sdpo import (
    TranscriptSdpo,
    TranscriptSdpoSettings,
    refused_line,
)
from bdi_training.methods.transcript_ttrl import TranscriptTtrl
from bdi_training.methods.ttrl import TtrlSettings
from bdi_training.optim.rollouts import StageSampler
from bdi_training.optim.samples import Sample
from benchmarks.training import transcript_job
from tests.conversations.florist import Florist, ScriptedLines, conversations, learned, thread
from tests.conversations.test_commands import right_line
from tests.training.rooms import REQUESTS, furnish, logprob

QUICK = "--set=learning_rate=0.01 --set=max_tokens=8 --set=prompts=4 --set=rehearsed=0 --json"


def chance_of_heat(base, adapter=None):
    model, tokens = AutoModelForCausalLM.from_pretrained(base), tokens_of(base)
    if adapter:
        model.load_adapter(adapter)
    prompts = (tokens.prompt([], f"User: {request}\n") for request in REQUESTS[28:])
    with torch.no_grad():
        return sum(logprob(model, one, tokens.line("heat")).exp().item() for one in prompts) / 4


@pytest.mark.parametrize(
    "command",
    [
        "flow-grpo",
        "flow-grpo --env=tests.training.rooms:Rooms --prompt-format=transcript",
        "srl",
        "srl --set=search=false",
        "sdpo --set=lessons=64",
        "ttrl --set=search=false",
        "ttrl --set=search=false --set=vote=similar",
    ],
)
def test_a_method_makes_the_right_line_likelier(bdi, wavering, home, command):
    furnish(wavering, home, transcripts=True)
    ran = bdi("train", *command.split(), "--base", wavering, "--set=steps=6", *QUICK.split())
    assert ran.code == 0, ran.err
    assert (ran.json["parent"], ran.json["format"]) == ("v0001", 3)
    assert Registry().manifest("v0002").transcript == Registry().manifest("v0001").transcript
    before = chance_of_heat(wavering)
    assert before < 0.75 and chance_of_heat(wavering, ran.json["path"]) > before + 0.02


def test_the_teacher_is_tried_on_lines_that_a_sibling_got_wrong(bdi, wavering, home):
    furnish(wavering, home, transcripts=True)
    options = ["--base", wavering, "--set=steps=1", "--set=lessons=0", *QUICK.split()]
    options.append("--set=prompts=24")
    assert "nats a token" in bdi("train", "sdpo", *options).err
    assert "teacher is untried" in bdi("train", "sdpo", *options, "--set=temperature=0.01").err


@pytest.mark.parametrize("method", ["sdpo", "ttrl"])
def test_too_few_scored_conversations_train_whole_plans(bdi, wavering, home, method):
    furnish(wavering, home, scored=False, transcripts=True)
    options = ["--base", wavering, "--set=steps=1", *QUICK.split()]
    assert "Too few runs are scored to gate on transcripts" in bdi("train", method, *options).err
    assert bdi("train", method, *options, "--unscored").json["format"] == 3


@pytest.mark.parametrize(("unjudged", "with_lessons"), [(199, True), (200, False)])
def test_ttrl_adds_the_lessons_to_too_few_other_turns(tiny, tmp_path, unjudged, with_lessons):
    lesson, other = conversations(2)
    job = transcript_job(tiny, [lesson], Catalog(Florist().tools), 5, tmp_path)
    others = [replace(other, taught={}, unjudged={0: f"run-{at}"}) for at in range(unjudged)]
    tasks = TranscriptTtrl(replace(job, unjudged=others), TtrlSettings()).tasks
    expected = {f"run-{at}" for at in range(unjudged)}
    expected |= set(lesson.taught.values()) if with_lessons else set()
    assert {task.data.run_id for task in tasks} == expected


def test_auto_imitates_and_then_practises_in_a_sandbox(bdi, wavering, home):
    furnish(wavering, home, transcripts=True)
    options = "--env=tests.training.rooms:Rooms --set=sft.steps=1 --set=flow-grpo.steps=1 --json"
    ran = bdi("train", "auto", "--base", wavering, "--prompt-format=transcript", *options.split())
    assert ran.json["method"] == "sft+flow-grpo" and "new to the live adapter" in ran.err
    assert ran.json["gate"]["candidate"]["tasks"] == 4


@pytest.mark.parametrize("command", ["flow-grpo --set=retries=1", "srl --set=outcome_weight=1"])
def test_a_setting_that_only_plans_have_trains_whole_plans(bdi, wavering, home, command):
    furnish(wavering, home, transcripts=True)
    ran = bdi("train", *command.split(), "--base", wavering, "--set=steps=1", *QUICK.split())
    assert "starts afresh" in ran.err and Registry().manifest("v0002").transcript is None


class Scripted(ScriptedLines):
    constrained = False

    def current(self):
        return self


def played(tiny, lines, turn):
    environment = LoggedTurns(conversations(1), Catalog(Florist().tools))
    sampler = StageSampler(
        Scripted(lines), tokens_of(tiny), learned(), 32, Limits(retries=0, replans=0)
    )
    task = environment.tasks("train")[turn]
    return sampler.groups(environment, [task], 1, random.Random(0))[0][0]


def test_a_turn_is_played_after_its_logged_history(tiny):
    paid = played(tiny, right_line, 1)
    assert paid.score == 1 and [turn.text for turn in paid.turns] == ["pay\n", "done\n"]
    assert Transcript(thread(0), learned()).prompt().startswith(paid.turns[1].request.opening)
    assert [played(tiny, ["done"], turn).score for turn in (1, 2)] == [0, 1]


@pytest.mark.parametrize(
    ("lines", "refused"),
    [(["done"], None), (["flowers query weed"], 0), (["pay", "reserve card"], 1)],
)
def test_the_refused_line_is_found(tiny, lines, refused):
    rollout = played(tiny, lines, 1)
    assert (rollout.score, refused_line(rollout)) == (0, refused)


def test_a_refused_line_is_shown_one_that_was_accepted_there(tiny, tmp_path):
    job = transcript_job(tiny, conversations(1), Catalog(Florist().tools), 5, tmp_path)
    method = TranscriptSdpo(job, TranscriptSdpoSettings())
    method.policy = SimpleNamespace(tokens=tokens_of(tiny))
    group = [played(tiny, lines, 1) for lines in (["flowers query weed"], ["pay", "reserve card"])]
    (_, hinted), (_, penalised) = method.distilled(group)
    assert tokens_of(tiny).text(list(hinted.teacher)).endswith("Hint: pay\n")
    assert (hinted.advantage, penalised.advantage, penalised.teacher) == (0, -0.5, None)


def test_the_teacher_is_judged_by_the_right_line_up_to_the_first_mistake(tiny, tmp_path):
    job = transcript_job(tiny, conversations(1), Catalog(Florist().tools), 5, tmp_path)
    method = TranscriptSdpo(job, TranscriptSdpoSettings())
    method.policy, method.state = SimpleNamespace(tokens=tokens_of(tiny)), {"teacher": {}}
    wrong, right = (played(tiny, lines, 1) for lines in (["done"], right_line))
    wrong.turns[0] = wrong.turns[0]._replace(sample=Sample((1,), (5, 6, 7), (0, 0, 0)))
    right.turns[0] = right.turns[0]._replace(sample=Sample((1,), (5, 8, 9), (0, 0, 0)))
    assert next(method.distilled([wrong, right]))[1].tokens == (5, 8)
    assert method.objective(0).where_better


def test_the_teacher_does_not_drift_to_a_student_that_cannot_read_hints(tiny, tmp_path):
    job = transcript_job(tiny, conversations(1), Catalog(Florist().tools), 5, tmp_path)
    method = TranscriptSdpo(job, TranscriptSdpoSettings())
    method.policy = SimpleNamespace(trainable={"weight": torch.ones(1)})
    method.state["teacher"] = {"weight": torch.zeros(1)}
    method.after_step({})
    assert method.state["teacher"]["weight"] == 0


def test_a_line_that_a_short_failure_shares_with_a_success_is_not_unlearned(tiny, tmp_path):
    job = transcript_job(tiny, conversations(1), Catalog(Florist().tools), 5, tmp_path)
    method, long = FlowGrpo(job, FlowGrpoSettings()), played(tiny, right_line, 0)
    method.practise = lambda *_: [
        [replace(long, turns=long.turns[:1], score=0), replace(long, score=1)]
    ]
    [samples] = method.explore(0, random.Random(0)).groups
    shared = [s.advantage * s.weight for s in samples if s.prompt == samples[0].prompt]
    assert len(long.turns) == 3 and shared[0] == pytest.approx(-shared[1]) and shared[0] < 0


def test_an_expert_s_lines_are_those_of_the_transcript():
    whole, lines = Transcript(thread(0), learned()), expert_lines(thread(0), 0, learned())
    assert [line.text for line in lines] == [right_line(line.prompt) for line in lines]
    assert len(lines) == 3 and all(whole.prompt().startswith(n.prompt + n.text) for n in lines)
    rewards = [
        lines[0].reward(text) for text in (lines[0].text + "\nx", "flowers query q", "done", "no")
    ]
    assert 1 == rewards[0] > rewards[1] > rewards[2] >= 0 > rewards[3]

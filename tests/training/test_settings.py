"""Every documented setting changes what is trained, on a tiny model that really learns."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from safetensors.torch import load_file

from bdi_adapters.prompt_format import PromptFormat
from bdi_adapters.registry import Registry
from bdi_plugin import Plan, Run, Store
from bdi_plugin.records.run import Call, PlanShape
from bdi_training import Task
from bdi_training.data.dataset import collect
from bdi_training.job import Job
from bdi_training.methods import flow_grpo, sdpo, sft, srl, ttrl
from bdi_training.optim.samples import Rollout
from tests.training.rooms import Rooms, furnish

BASELINE = {"steps": 4, "learning_rate": 0.01}
SAMPLING = {"prompts": 4, "group": 4, "max_tokens": 16, "watched": 0}
SHARED = {"learning_rate": 0.02, "momentum": 0.1, "warmup_steps": 3, "decay_share": 1, "steps": 3}
ONLINE = {"prompts": 2, "updates": 1, "group": 6, "clip": 0.001, "beta": 5}
ONLINE |= {"max_tokens": 3, "rehearsed": 0, "rehearsal": 5, "watched": 4, "temperature": 0.3}
ONLINE |= {"search": True}
CHANGES = {
    flow_grpo: {**SHARED, **ONLINE},
    sdpo: {"divergence": "reverse-kl", "top_k": 1, "ema": 1, "grpo": 0.5, "lessons": 0},
    ttrl: {"votes": 5},
    srl: {"reasoning": True, "step_weight": 0},
    sft: {"batch": 2},
}


@pytest.fixture
def job(undecided, home):
    furnish(undecided, home)
    runs, registry = list(Store().runs()), Registry()
    return Job(
        base=undecided,
        revision=None,
        parent=registry.fetch(registry.manifest("v0001")),
        examples=collect(runs).examples,
        style=PromptFormat(),
        environment=Rooms(),
        minutes=1440,
        seed=0,
        output=Path("adapter"),
        say=lambda _: None,
        progress=lambda *_: None,
    )


def trained(job, method, **changes):
    settings = BASELINE | ({} if method is sft else SAMPLING) | changes
    method.train(replace(job, settings=settings))
    tensors = load_file(job.output / "adapter_model.safetensors")
    return [value for name in sorted(tensors) for value in tensors[name].flatten().tolist()]


@pytest.mark.slow
@pytest.mark.parametrize("method", CHANGES, ids=lambda method: method.__name__)
def test_each_setting_changes_the_weights(job, method):
    train = partial(trained, job, method)
    usual = train()
    noise = math.dist(usual, train())
    moved = {name: math.dist(usual, train(**{name: new})) for name, new in CHANGES[method].items()}
    assert {name: far for name, far in moved.items() if far <= 3 * noise + 1e-4} == {}


@pytest.mark.slow
def test_least_tokens_changes_the_weights_if_the_samples_differ_in_length(job):
    longer = [replace(e, plan=Plan.parse("s1 = heat()\ns2 = heat()")) for e in job.examples]
    train = partial(trained, replace(job, examples=longer), flow_grpo)
    usual = train()
    assert math.dist(usual, train(least_tokens=1)) > 3 * math.dist(usual, train()) + 1e-4


def test_the_clip_acts_on_the_later_steps_of_a_batch(job):
    def clipped(**changes):
        shares = []
        watched = replace(job, curves=lambda _, __, figures: shares.append(figures["clipped"]))
        trained(watched, flow_grpo, steps=2, prompts=8, learning_rate=0.05, clip=0.05, **changes)
        return shares

    first, second = clipped()
    assert first == 0 < second and clipped(updates=1) == [0, 0]


def test_the_graph_s_score_reaches_the_reward_of_a_success(job):
    def rewards(score, **settings):
        method = flow_grpo.FlowGrpo(job, flow_grpo.FlowGrpoSettings(**settings))
        # Both runs are at the upper bound of the HTDAG reward.
        run = Run(shape=PlanShape(levels=2, parallelism=0.5), steps=[Call(tool="a")])
        plans = ["s1 = a()\ns2 = a()\ns3 = b(x=s1, y=s2)", "s1 = a()\ns2 = a(x=s1)\ns3 = b(x=s2)"]
        runs = (run.but(plan=Plan.parse(text)) for text in plans)
        return [method.reward(Rollout(Task(""), 0, run=one, score=score)) for one in runs]

    wide, long = rewards(1, reward="htdag")
    assert wide == pytest.approx(long + 0.1 * 0.1 / 3)
    assert rewards(1) == [1, 1] and rewards(0, graph=1) == [0, 0]
    assert rewards(1, graph=1)[0] > rewards(1, graph=1)[1]


def test_ttrl_limits_its_steps_unless_told(job):
    assert ttrl.Ttrl(job, ttrl.TtrlSettings()).steps == 120
    assert ttrl.Ttrl(job, ttrl.TtrlSettings(steps=500)).steps == 500

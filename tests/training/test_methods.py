"""Each method through `bdi train`, on a tiny model that really learns."""

import math
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file

from bdi_adapters.backend import Request
from bdi_adapters.registry import Registry
from bdi_plugin import Run, Store
from bdi_plugin.records.run import Call, Feedback, Finding, Turn
from bdi_plugin.store.curves import Curves
from bdi_training import Task
from bdi_training.methods.distillation import SdpoSettings
from bdi_training.methods.sdpo import Sdpo, hint_for, until_it_strays
from bdi_training.optim import progress
from bdi_training.optim.samples import Rollout, Sample, SampledTurn
from tests.adapters.vllm_stand_in import Replica
from tests.conftest import ROOT
from tests.servers import free_port
from tests.training.rooms import chance_of_right, furnish

METHODS = ("flow-grpo", "srl", "sdpo", "ttrl")
QUICK = ["--set=learning_rate=0.01", "--set=max_tokens=16", "--set=prompts=2"]
ROOMS = "--env=tests.training.rooms:Rooms"


@pytest.fixture
def train(bdi, undecided):
    def run(method, *options, steps=6):
        ran = bdi(
            "train", method, "--base", undecided, f"--set=steps={steps}", *QUICK, *options, "--json"
        )
        assert ran.code in (0, 1), ran.err
        return ran

    return run


def weights(folder):
    tensors = load_file(Path(folder, "adapter_model.safetensors"))
    return [value for name in sorted(tensors) for value in tensors[name].flatten().tolist()]


@pytest.mark.parametrize(
    "command",
    [
        *METHODS,
        f"flow-grpo {ROOMS} --set=reward=htdag --set=weights.depth_1=0",
        "sdpo --set=grpo=0.5 --set=divergence=reverse-kl --set=top_k=20",
        "srl --set=outcome_weight=1",
        "ttrl --set=vote=similar --set=group=8",
    ],
)
def test_a_method_makes_the_right_plan_likelier(train, undecided, home, command):
    """Without rehearsal, so that the gain is the method's own. TTRL is given no score."""
    method = command.split()[0]
    furnish(undecided, home, scored=method != "ttrl")
    made = train(*command.split(), "--set=rehearsed=0", "--set=watched=0").json
    assert (made["method"], made["parent"], made["gate"]["passed"]) == (method, "v0001", True)
    before, after = chance_of_right(undecided), chance_of_right(undecided, made["path"])
    assert before < 0.75 and after > before + 0.02
    curves = Curves(Store()).of(made["settings"]["training"])[method]
    assert {"reward", "loss", "kl", "entropy", "grad_norm"} <= curves.keys()
    assert list(home.glob(f"tensorboard/*/{method}/events.*"))


@pytest.mark.parametrize("method", ["flow-grpo", "srl"])
def test_a_run_that_is_longer_than_the_model_reads_is_passed_over(train, undecided, home, method):
    furnish(undecided, home)
    runs = list(Store().runs())
    Store()._write([run.but(request=run.request + " so" * 2100) for run in runs[::2]])
    assert train(method, "--set=watched=0", "--set=prompts=8", "--minutes=1", steps=2).json["gate"]


def test_rehearsal_draws_on_the_logs_beside_an_environment(train, undecided, home):
    furnish(undecided, home)
    options = ("flow-grpo", ROOMS, "--set=watched=0", "--set=group=16")
    drawn = [train(*options, f"--set=rehearsed={n}", steps=1).json["runs"] for n in (0, 1)]
    assert list(map(len, drawn)) == [0, 1]


def test_sdpo_s_teacher_follows_the_student():
    policy, state = (
        SimpleNamespace(trainable={"w": torch.ones(1)}),
        {"teacher": {"w": torch.zeros(1)}},
    )
    Sdpo.after_step(
        SimpleNamespace(policy=policy, state=state, settings=SdpoSettings(ema=0.25)), {}
    )
    assert state["teacher"]["w"].item() == 0.25


def test_it_stops_early_when_checks_show_no_gain(train, undecided, home, monkeypatch):
    furnish(undecided, home)
    monkeypatch.setattr("bdi_training.optim.loop._TRAINING_PER_CHECK", 0)
    settings = train("flow-grpo", steps=9).json["settings"]
    assert settings["steps"] == 3 and "showed no gain" in settings["stopped"]


def test_srl_can_reason_before_each_step(train, undecided, home):
    furnish(undecided, home)
    assert train("srl", "--set=reasoning=true", steps=1).json["style"]["reasoning"]
    assert [manifest.format for manifest in Registry().manifests()] == [1, 2]


def test_auto_says_what_it_chose(bdi, undecided, home):
    furnish(undecided, home)
    ran = bdi("train", "auto", "--base", undecided, "--set=sft.steps=2", "--json")
    assert "auto chose sft: " in ran.err and "auto chose srl: " in ran.err
    assert "solves every task that it is checked on" in ran.err
    furnish(undecided, "unscored", scored=False)
    options = ["--home=unscored", "--set=ttrl.steps=1", "--set=ttrl.max_tokens=16", "--json"]
    ran = bdi("train", "auto", "--base", undecided, *options)
    assert ran.json["method"] == "ttrl" and "only a vote" in ran.err


def test_with_no_live_adapter_a_warm_start_comes_first(train, undecided, home):
    furnish(undecided, home)
    made = train("flow-grpo", "--fresh", steps=1).json
    assert (made["parent"], [*made["settings"]["stages"]]) == (None, ["sft", "flow-grpo"])


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        ("ttrl --set=vots=3", "did you mean `votes`"),
        ("srl --set=group=1", "the setting `group`"),
        ("sdpo --set=group", "write it like"),
        ("auto --set=group=4", "names its method"),
    ],
)
def test_a_wrong_setting_is_named(bdi, undecided, home, command, remedy):
    furnish(undecided, home)
    ran = bdi("train", *command.split(), "--base", undecided)
    assert ran.code == 2 and remedy in ran.err


def kill_at_a_checkpoint(command, home, bdi):
    with subprocess.Popen([sys.executable, "-m", "bdi_plugin", *command]) as process:
        while process.poll() is None and not any(home.glob("checkpoints/*/*.pt")):
            time.sleep(0.01)
        process.kill()


def crash_at_a_checkpoint(command, home, bdi):
    save = progress.save

    def save_and_crash(*given):
        save(*given)
        raise RuntimeError("crashed")

    with mock.patch.object(progress, "save", save_and_crash):
        assert "crashed" in bdi(*command).err


@pytest.mark.parametrize(
    "stop", [crash_at_a_checkpoint, pytest.param(kill_at_a_checkpoint, marks=pytest.mark.slow)]
)
def test_a_stopped_training_goes_on_to_the_same_weights(bdi, train, undecided, home, stop):
    furnish(undecided, home)
    options = ["--set=checkpoint_seconds=0", "--set=watched=0", "--set=learning_rate=0.001"]
    # A day, so that the learning rate goes by the steps and not by the clock.
    options.append("--minutes=1440")
    command = ["train", "flow-grpo", "--base", undecided, "--set=steps=4", *QUICK, *options]
    stop(command, home, bdi)
    resumed, whole = (train("flow-grpo", *options, steps=4) for _ in range(2))
    assert "goes on from step" in resumed.err and "goes on" not in whole.err
    other = train("flow-grpo", *options, "--seed=1", steps=4)
    # Rounding depends on which samples share a pass.
    ours, same, theirs = (weights(ran.json["path"]) for ran in (resumed, whole, other))
    assert math.dist(ours, same) < 0.05 * math.dist(theirs, same)
    assert not any(home.glob("checkpoints/*/*"))


ON_EACH_RANK = """
import os, sys
from bdi_plugin.cli.main import build
from bdi_training.optim.policy import LoraPolicy

save = LoraPolicy.save
for method in sys.argv[2:]:
    def save_twice(policy, folder):
        save(policy, folder)
        save(policy, f"{method}-{os.environ['RANK']}")
    LoraPolicy.save = save_twice
    options = ["--set=steps=2", "--set=prompts=2"][: 1 if method == "sft" else 2]
    options = ["--set=sft.steps=2"] if method == "auto" else options
    build()(["train", method, "--base", sys.argv[1], *options], standalone_mode=False)
"""


@pytest.mark.slow
def test_two_ranks_train_one_adapter_with_every_method(undecided, home):
    furnish(undecided, home)
    Path("ranks.py").write_text(ON_EACH_RANK)
    launch = [sys.executable, "-m", "accelerate.commands.launch"]
    launch += [
        f"--config_file={ROOT}/examples/accelerate.yaml",
        f"--main_process_port={free_port()}",
    ]
    methods = [*METHODS, "sft", "auto"]
    subprocess.run([*launch, "ranks.py", undecided, *methods], check=True, timeout=300)
    start, *made = Registry().manifests()
    assert [manifest.method for manifest in made] == [*METHODS, "sft", "sft"]
    for method, one in zip(methods, made, strict=True):
        published = weights(Registry().fetch(one))
        assert weights(f"{method}-0") == weights(f"{method}-1") == published
        assert published != weights(Registry().fetch(start))


def test_rollouts_on_vllm_use_each_step_s_own_adapter(train, undecided, home):
    furnish(undecided, home)
    server = Replica(undecided)
    try:
        train("flow-grpo", f"--vllm={server.url}", "--set=watched=0", steps=4)
    finally:
        server.stop()
    assert len(server.served) == 2 * 2 * 8 and len(set(server.served)) == 2


def test_what_sdpo_s_teacher_is_shown():
    def attempt(text, score=0.0, data=None, **run):
        sampled = SampledTurn(Request([{"role": "user", "content": "Do"}], 9), text, False, None)
        return Rollout(Task("Do", data=data), 0, [sampled], Run(**run), score=score)

    def shown(rollout, *others):
        return hint_for([rollout, *others], rollout, 0)

    refused = attempt("mine", turns=[Turn(kind="plan", problems=[Finding(code="", message="why")])])
    assert shown(refused, attempt("theirs", 1)) == "theirs"
    assert shown(refused) == ["why"]
    assert shown(attempt("mine", steps=[Call(tool="t", error="down")])) == ["t: down"]
    assert shown(attempt("mine", data=Run(feedback=[Feedback(comment="no")]))) == ["no"]
    assert shown(attempt("mine", 1)) is None and shown(attempt("mine")) is None
    assert until_it_strays(Sample((), (1, 2, 3, 4), (0,) * 4), [1, 9, 3]).tokens == (1, 2)

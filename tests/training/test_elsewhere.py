"""Training with TRL's stock trainers, and `bdi adapters add`."""

import json
import runpy
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from bdi_adapters.registry import Registry
from bdi_adapters.tokens import tokens_of
from bdi_plugin import Store
from bdi_plugin.extend import newest_runs, read_logs, split_conversations
from bdi_training.trl import TrainingData
from tests.conftest import ROOT
from tests.training.rooms import RIGHT, WRONG, Rooms, chance_of_right, furnish, tokens

WEIGHTS = "mine/adapter_model.safetensors"


@pytest.fixture
def stock(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return runpy.run_path(str(ROOT / "examples" / "train_with_trl.py"))["train"]


def test_the_example_trains_an_adapter_that_goes_live(bdi, stock, undecided, home):
    furnish(undecided, home)
    stock(TrainingData(undecided, env=Rooms()), undecided, "mine", steps=2)
    ran = bdi("adapters", "add", "mine", "--env=tests.training.rooms:Rooms", "--promote", "--json")
    assert ran.code == 0 and Registry().live() == ran.json["version"] == "v0002"
    assert (
        ran.json["method"] == "added" and len(Registry().manifest("v0002").calibration.trials) == 4
    )
    assert chance_of_right(undecided, ran.json["path"]) > chance_of_right(undecided) + 0.02


def test_stock_trainers_take_transcripts_too(bdi, stock, wavering, home):
    furnish(wavering, home, transcripts=True)
    data = TrainingData(wavering)
    first, own = data.grpo_dataset()[0], tokens_of(wavering)
    ids, mask = data.sft_dataset()[0].values()
    assert own.tokenizer.encode(first["prompt"]) == ids[: mask.index(1)]
    assert own.text(ids[mask.index(1) :]) == "heat\ndone\n"
    assert data.reward(["heat\ndone", "cool\n", "help"], task=[0, 0, 0]) == [1, -1, -1]
    stock(data, wavering, "mine", steps=1)
    ran = bdi("adapters", "add", "mine", "--json")
    assert ran.code == 0 and ran.json["format"] == 3 and ran.json["thresholds"]["writes"]
    assert len(ran.json["runs"]) + ran.json["gate"]["candidate"]["tasks"] == 28


def test_a_plan_s_reward_is_its_episode_s_score(undecided, home):
    furnish(undecided, home)
    for data in (
        TrainingData(undecided, env=Rooms()),
        TrainingData(undecided, prompt_format="plan"),
    ):
        written = [
            [{"role": "assistant", "content": text}] for text in (RIGHT, WRONG, "s1 = Heat()", "?")
        ]
        assert data.reward(written, task=[0] * 4) == [1, 0, 0, 0]
        chat = data.grpo_dataset()[0]["prompt"]
        assert tokens_of(undecided).prompt(chat) == tokens(undecided, chat[-1]["content"], "")[0]


@pytest.fixture
def mine(undecided, home):
    furnish(undecided, home)
    shutil.copytree(Registry().fetch(Registry().manifest("v0001")), "mine")
    Path("mine/manifest.json").unlink()


def test_a_folder_with_no_manifest_is_prompted_as_a_new_adapter_would_be(bdi, mine):
    ran = bdi("adapters", "add", "mine", "--prompt-format=plan", "--json")
    assert ran.code == 0 and "has no manifest.json" in ran.err and Registry().live() == "v0001"


def test_the_gate_leaves_out_what_an_added_adapter_s_parent_learned(bdi, wavering, home):
    furnish(wavering, home, transcripts=True)
    registry = Registry()
    shutil.copytree(registry.fetch(live := registry.manifest("v0001")), "mine")
    first = bdi("adapters", "add", "mine", "--json").json["gate"]["candidate"]["tasks"]
    held = split_conversations(read_logs(newest_runs(Store(home), None)[0]).conversations)[1]
    parent = registry.publish(Path("mine"), live.model_copy(update={"runs": [*held[0].run_ids]}))
    child = live.model_copy(update={"parent": parent.version})
    Path("mine/manifest.json").write_text(child.model_dump_json())
    assert bdi("adapters", "add", "mine", "--json").json["gate"]["candidate"]["tasks"] == first - 1


def configured(**changes):
    path = Path("mine/adapter_config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda: Path(WEIGHTS).unlink(), "has no adapter_model.safetensors"),
        (lambda: Path(WEIGHTS).write_text("version https://git-lfs"), "is damaged"),
        (
            lambda: save_file({"lm_head.weight": torch.ones(2)}, WEIGHTS),
            "lm_head",
        ),
        (lambda: Path("mine/adapter_config.json").write_text("{"), "not the JSON"),
        (lambda: Path("mine/manifest.json").write_text("{}"), "not an adapter's manifest"),
        (lambda: configured(use_rslora=True), "`use_rslora`"),
        (lambda: configured(peft_type="IA3"), "does not describe a LoRA"),
        (lambda: configured(base_model_name_or_path=None), "give --base"),
        (lambda: configured(r=5), "size mismatch"),
    ],
)
def test_an_unusable_folder_is_refused_with_its_cause(bdi, mine, spoil, cause):
    spoil()
    ran = bdi("adapters", "add", "mine", "--prompt-format=plan")
    assert ran.code == 2 and cause in ran.err and len(Registry().manifests()) == 1

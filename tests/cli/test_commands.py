import json
import shlex
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import pytest

from docs.generate import commands
from tests.conftest import ROOT
from tests.shop import PLAN, Agent
from tests.verification.test_beliefs import DOMAIN, PROBLEM


@pytest.fixture
def verify(bdi, shop):
    Path("tools.json").write_text(json.dumps([tool.to_dict() for tool in shop.catalog], indent=1))

    def run(plan, *options):
        Path("plan").write_bytes(plan if isinstance(plan, bytes) else plan.encode())
        return bdi("verify", "plan", "--tools", "tools.json", *options)

    return run


@pytest.mark.parametrize(
    ("plan", "code"),
    [
        (PLAN, 0),
        (PLAN.replace("\n", "\r\n").encode("utf-16"), 0),
        ("s1 = nope()", 1),
        (PLAN[:-1], 2),
        ("#" * 2_000_000, 2),
    ],
    ids=range(5),
)
def test_verify_s_exit_status(verify, plan, code):
    assert verify(plan).code == code


def test_verify_repairs_and_reports(verify):
    ran = verify(f"Sure:\n{PLAN.replace('refund', 'REFUND')}", "--repair")
    assert (ran.code, ran.out.strip()) == (0, PLAN)
    Path("policy.json").write_text('{"forbid": ["refund"]}')
    [problem] = verify(PLAN, "--policy", "policy.json", "--json").json["problems"]
    assert (problem["code"], problem["step"]) == ("policy_forbidden", "s3")


def test_verify_with_pddl(bdi):
    for name, text in {"d": DOMAIN, "p": PROBLEM, "plan": "(go h c)"}.items():
        Path(name).write_text(text, "utf-8-sig")
    assert bdi("verify", "plan", "--pddl", "d", "p").code == 1
    assert bdi("verify", "plan", "--pddl", "d", "p", "--repair").out.startswith("(take k)")


def test_runs_show_and_feedback(bdi, shop):
    run = Agent("nodes", "sync", [PLAN], shop.tools)("[bold]Refund\x1b[2J")
    assert "[bold]Refund\\x1b[2J" in bdi("runs", "--unscored").out
    assert bdi("feedback", run.id, "--score", "1", "--comment", "Good").code == 0
    assert bdi("runs", "--unscored", "--json").json == []
    assert bdi("show", run.id, "--json").json["score"] == 1
    assert "●  s3 = refund(order=s2.id, amount=s2.total)" in bdi("show", run.id).out


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        ("runs", "give --home"),
        ("verify plan", "--tools FILE"),
        ("verify absent --tools absent", "cannot read absent"),
        ("runs --store mysql://db/x", "postgresql://"),
        ("adapters promote v0009", "no adapter v0009"),
        ("adapters rollback", "nothing to roll back"),
        ("train sft --base x --env nowhere:Env", "cannot load the environment"),
        ("train sft", "bdi train --help"),
        ("runs --limt 3", "--limit"),
        ("runs --limit many", "bdi runs --help"),
        ("docter", "doctor"),
    ],
)
def test_a_mistake_gets_one_line(bdi, home, command, remedy):
    ran = bdi(*command.split())
    assert (ran.code, ran.err.count("\n")) == (2, 1) and remedy in ran.err
    assert not (home / "store.db").exists()


def test_plugins_lists_the_built_ins(bdi):
    assert bdi("plugins", "--json").json["bdi_hooks.checks.structure"] == ["bdi_check"]


def test_the_version_is_the_project_s(bdi):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert bdi("--version") == (0, f"bdi-plugin {project['version']}\n", "")


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "bdi_plugin", "--help"]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "train" in ran.stdout
    assert [name for name in ("torch", "langchain", "sqlalchemy") if name in ran.stderr] == []


def test_every_command_s_help_has_an_example_that_it_accepts():
    for path, command in commands():
        words = shlex.split(command.help.partition("Example: ")[2])
        assert words[: len(path)] == path
        named = {name for option in command.params for name in option.opts + option.secondary_opts}
        assert {word for word in words if word.startswith("--")} <= named


def test_the_doctor(bdi, home, shop, minilm):
    found = bdi("doctor", "--json")
    assert (found.code, found.json["store"]["state"], home.exists()) == (0, "note", False)
    bdi("feedback", Agent("nodes", "sync", [PLAN], shop.tools)().id, "--score=1")
    found = bdi("doctor", "--json").json
    assert [found[name]["state"] for name in ("store", "embedder", "device")] == ["ok"] * 3
    assert "score 49 more" in found["data"]["detail"]
    shutil.copytree(ROOT / "tests/fixtures/format-1/home/adapters", home / "adapters")
    assert "v0001 is live" in bdi("doctor").out
    (home / "adapters/v0001/adapter_model.safetensors").write_text("?")
    ran = bdi("doctor")
    assert ran.code == 1 and "fails its checksum" in ran.out


@pytest.mark.parametrize("fault", ["download", "folder", "package"])
def test_the_doctor_names_what_stops_the_embedder(bdi, minilm, monkeypatch, fault):
    def refuse(*_):
        raise OSError("no route")

    monkeypatch.setattr("bdi_plugin.library.embedder._LOADED", {})
    if fault == "download":
        monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
        monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
        cause = "cannot download Xenova/all-MiniLM-L6-v2 (no route)"
    elif fault == "folder":
        monkeypatch.setenv("BDI_EMBEDDER", "empty")
        cause = "the folder empty, which has no tokenizer.json"
    else:
        monkeypatch.setattr("tokenizers.Tokenizer", SimpleNamespace(from_file=lambda _: object()))
        cause = f"does not run with tokenizers {version('tokenizers')}"
    ran = bdi("doctor", "--json")
    detail = ran.json["embedder"]["detail"]
    assert ran.code == 1 and cause in detail
    assert ("download" in detail) == (fault == "download")
    assert ("enable_truncation" in detail) == (fault == "package")


@pytest.mark.skipif(sys.platform != "linux", reason="only GNU OpenMP has this setting")
def test_torch_s_threads_are_told_not_to_spin(monkeypatch):
    monkeypatch.delenv("GOMP_SPINCOUNT", raising=False)
    monkeypatch.setenv("OMP_DISPLAY_ENV", "VERBOSE")
    command = [sys.executable, "-c", "import bdi_adapters, torch"]
    assert (
        "GOMP_SPINCOUNT = '5000'" in subprocess.run(command, capture_output=True, text=True).stderr
    )

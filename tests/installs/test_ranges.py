"""The wheel, in a new environment and without constraints.txt, at each end of its ranges."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from importlib.metadata import distribution
from pathlib import Path

import httpx
import pytest
from uv import find_uv_bin

from bdi_adapters.extras import EXTRAS as MODULES
from bdi_adapters.registry import Registry
from bdi_plugin import Store
from tests.conftest import ROOT
from tests.models import publish_random
from tests.servers import free_port
from tests.verification.test_beliefs import DOMAIN, PROBLEM

pytestmark = pytest.mark.install

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = [extra for extra in PROJECT["optional-dependencies"] if extra != "dev"]
ENDS = {"newest": "highest", "lowest": "lowest-direct"}


def lend_torch(environment):
    """Link this environment's torch into another, and give the requirement that holds it there.

    Any other torch is a download of several gigabytes, so the ends of its range are not tried.
    """
    torch = distribution("torch")
    site = Path(sysconfig.get_path("purelib", "venv", {"base": environment}))
    for name in {file.parts[0] for file in torch.files} - {".."}:
        # uv does not see a package whose metadata is a link.
        lend = shutil.copytree if name.endswith(".dist-info") else os.symlink
        lend(torch.locate_file(name), site / name)
    return f"torch=={torch.version}"


def install(wheel, extra, end):
    """Make an environment in the current folder, and give its Python."""
    environment, uv = Path("environment").absolute(), find_uv_bin()
    subprocess.run([uv, "venv", "--python", sys.executable, environment], check=True)
    python = environment / "bin/python"
    # uv lowers only the requirements that it is given itself, and not those of a wheel.
    wanted = [wheel, "-r", ROOT / "pyproject.toml", *[f"--extra={extra}"] * (extra != "core")]
    if "torch" in MODULES.get(extra, ()):
        wanted.append(lend_torch(environment))
    options = ["--python", python, "--system-certs", "--no-build", "--resolution", ENDS[end]]
    subprocess.run([uv, "pip", "install", *options, *wanted], check=True)
    return python


SERVED = """
from langchain.agents import create_agent
from langchain_core.embeddings import DeterministicFakeEmbedding
from bdi_plugin import BDI, BDIMiddleware, Library
from bdi_plugin.testing import ScriptedModel, submits

PLAN = "a = double(n=2)\\nb = double(n=a)"

def double(n: int) -> int:
    "Doubles."
    return 2 * n

def library():
    return Library(embeddings=DeterministicFakeEmbedding(size=8), admit="completed")

async def middleware():
    model = ScriptedModel(lambda m: m[-1].text if m[-1].type == "tool" else submits(PLAN))
    return create_agent(model, [double], middleware=[BDIMiddleware(library=library())])

async def nodes():
    model = ScriptedModel(lambda m: m[-1].text if m[-1].type == "tool" else PLAN)
    return BDI(model, [double], library=library()).compile()
"""


@pytest.mark.slow
def test_an_agent_runs_under_langgraph_dev_with_its_blocking_check(wheel):
    python, port = install(wheel, "core", "newest"), free_port()
    server = ["--python", python, "--system-certs", "langgraph-cli[inmem]>=0.4", wheel]
    subprocess.run([find_uv_bin(), "pip", "install", *server], check=True)
    Path("served.py").write_text(SERVED)
    graphs = {name: f"./served.py:{name}" for name in ("middleware", "nodes")}
    Path("langgraph.json").write_text(json.dumps({"dependencies": ["."], "graphs": graphs}))
    command = [
        python.with_name("langgraph"),
        "dev",
        "--no-browser",
        "--no-reload",
        f"--port={port}",
    ]
    quiet = {
        "LANGGRAPH_CLI_NO_ANALYTICS": "1",
        "LANGGRAPH_NO_VERSION_CHECK": "true",
        "PYTHONPATH": "",
    }
    transport = httpx.HTTPTransport(retries=7)
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", transport=transport, timeout=60)
    with subprocess.Popen(command, env=os.environ | quiet) as running, client:
        try:
            for name in graphs:
                thread = client.post("/threads", json={}).json()["thread_id"]
                asked = {"assistant_id": name, "input": {"messages": ["Double 2 twice"]}}
                for _ in range(2):
                    result = client.post(f"/threads/{thread}/runs/wait", json=asked).json()
                    assert result["messages"][-1]["content"] == "8"
        finally:
            running.terminate()
    assert [run.status for run in Store().runs()] == ["completed"] * 4


def arguments(extra, fixture):
    """What the function of that name in uses.py takes."""
    if extra == "postgres":
        return [fixture("postgres").database()]
    if extra == "pddl":
        Path("domain").write_text(DOMAIN)
        Path("problem").write_text(PROBLEM)
        return ["domain", "problem"]
    if extra == "serve":
        fixture("llama_server")
    if extra in ("local", "serve"):
        registry = Registry(folder := Path("registry").absolute())
        registry.promote(publish_random(registry, fixture("tiny")))
        return [fixture("tiny"), folder]
    return [fixture("tiny")] if extra == "train" else []


@pytest.mark.parametrize(
    ("extra", "end"),
    [
        pytest.param(extra, end, marks=[pytest.mark.slow] * ((extra, end) != ("core", "newest")))
        for end in ENDS
        for extra in ("core", *EXTRAS)
    ],
)
def test_an_install_works(wheel, minilm, request, monkeypatch, extra, end):
    given = arguments(extra, request.getfixturevalue)
    monkeypatch.delenv("PYTHONPATH")
    monkeypatch.setenv("HF_ASSETS_CACHE", "assets")
    python, script = install(wheel, extra, end), shutil.copy(ROOT / "tests/installs/uses.py", ".")
    ran = subprocess.run([python, script, extra, *given], capture_output=True, text=True)
    assert f"{extra} works" in ran.stdout, ran.stderr
    shutil.rmtree("environment")

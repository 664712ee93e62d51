import gc
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from tests.servers import Postgres
from tests.shop import Shop

ROOT = Path(__file__).parent.parent

if "PYTEST_XDIST_WORKER" in os.environ:
    # Each worker has one core. torch reads this when it is imported.
    os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


class Imports:
    """Keeps what is imported out of the garbage collector's way.

    With torch loaded, a full collection takes half a second, and loading a model asks for one.
    """

    frozen = 0

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self):
        if len(sys.modules) > self.frozen + 50:
            gc.collect()
            gc.freeze()
            self.frozen = len(sys.modules)


def pytest_configure(config):
    gc.set_threshold(20_000)
    config.pluginmanager.register(Imports())


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Each test works in a folder of its own, with its own default store."""
    for name in [name for name in os.environ if name.startswith("BDI_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    return tmp_path / ".bdi"


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture(scope="session")
def postgres():
    if not Postgres.programs():
        unavailable("PostgreSQL's server is not installed")
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, home):
    """Where a new store is, on each database."""
    return (
        str(home) if request.param == "sqlite" else request.getfixturevalue("postgres").database()
    )


@pytest.fixture(scope="session")
def llama_server():
    if not shutil.which("llama-server"):
        unavailable("llama-server is not on the PATH")


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", f"--outdir={folder}", ROOT]
    subprocess.run(build, check=True, capture_output=True)
    [built] = folder.glob("*.whl")
    return built


@pytest.fixture(scope="session")
def public_data():
    """Reads a file of the public data sets, which are not part of the project."""
    folder = Path(os.environ.get("BENCHMARK_DATA", ROOT.parent / "shared" / "data"))

    def read(name):
        if not (folder / name).exists():
            pytest.skip(f"{name} is not there; BENCHMARK_DATA names its folder")
        return [json.loads(line) for line in (folder / name).read_text().splitlines()]

    return read


@pytest.fixture(scope="session")
def minilm():
    from bdi_plugin.library.embedder import MiniLM

    try:
        MiniLM().embed_query("hello")
    except Exception as error:
        unavailable(f"the default embedder cannot be downloaded: {error}")


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def bdi(monkeypatch, capsys):
    """Runs the command line in this process."""
    from bdi_plugin.cli.main import main

    def run(*args):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["bdi", *map(str, args)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Ran(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    from tests.models import make_tiny

    try:
        return make_tiny(tmp_path_factory.mktemp("tiny"))
    except OSError as error:
        unavailable(f"the tokenizer cannot be downloaded: {error}")


@pytest.fixture(scope="session")
def wordy(tiny, tmp_path_factory):
    """A tiny model with the real model's whole vocabulary, for the tests of the grammar."""
    from transformers import AutoTokenizer

    from tests.models import BASE, make_tiny

    return make_tiny(
        tmp_path_factory.mktemp("wordy"), tokenizer=AutoTokenizer.from_pretrained(BASE)
    )


@pytest.fixture(scope="session")
def undecided(tiny, tmp_path_factory):
    from tests.training.rooms import make_undecided

    return make_undecided(tiny, tmp_path_factory.mktemp("undecided"))


@pytest.fixture(scope="session")
def wavering(tiny, tmp_path_factory):
    """Like `undecided`, but it writes a transcript's lines."""
    from tests.training.rooms import line_tokens, make_undecided

    return make_undecided(tiny, tmp_path_factory.mktemp("wavering"), line_tokens, ("heat", "cool"))


@pytest.fixture(scope="session")
def contrary(undecided, tmp_path_factory):
    """The home of an adapter that makes the `undecided` model write the plan it liked less."""
    from tests.training.rooms import make_contrary

    return make_contrary(undecided, tmp_path_factory.mktemp("contrary"))


@pytest.fixture(scope="session")
def trained(tiny, tmp_path_factory):
    """The home of a real adapter, which `bdi train` made for the example sandbox's tools.

    It takes minutes, so a test that uses it is marked `slow`.
    """
    from bdi_plugin import Store
    from examples.sandbox import Loans
    from tests.models import BASE, first, observe

    folder = tmp_path_factory.mktemp("trained")
    observe(Loans(), first(Loans(), "train", 40), Store(folder))
    options = f"--base {BASE} --env sandbox:Loans --gate-tasks 12 --promote --home {folder}"
    options += " --set sft.steps=40"
    command = [sys.executable, "-m", "bdi_plugin", "train", "auto", *options.split()]
    subprocess.run(command, cwd=ROOT / "examples", check=True)
    return folder

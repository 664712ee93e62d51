import ast
import subprocess
import sys
import zipfile
from pathlib import Path

from bdi_plugin import extend
from tests.conftest import ROOT

WITHOUT_TORCH = """
import sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "peft", "trl", "psycopg"]))
sys.path.insert(0, "site")
import runpy, bdi_hooks, bdi_adapters
assert "/site/" in bdi_hooks.__file__
runpy.run_path(sys.argv[1])
try:
    bdi_adapters.LocalPlanner("any")
except ImportError as error:
    print(error)
"""


def test_the_wheel_s_core_runs_outside_the_checkout_without_torch(wheel, tmp_path, monkeypatch):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall("site")
    packages = {path.parent.name for path in tmp_path.glob("site/*/py.typed")}
    assert packages == {"bdi_plugin", "bdi_hooks", "bdi_adapters", "bdi_training", "bdi_dashboard"}
    assert (tmp_path / "site/bdi_dashboard/templates/base.html").exists()
    monkeypatch.delenv("PYTHONPATH")
    command = [sys.executable, "-c", WITHOUT_TORCH, ROOT / "examples/existing_agent.py"]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert "Emma is renewed" in printed and 'pip install "bdi-plugin[local]"' in printed


def test_only_the_support_desk_knows_its_tools():
    sources = [
        p
        for f in ("bdi_plugin", "hooks", "adapters", "training", "dashboard")
        for p in ROOT.glob(f"{f}/**/*.py")
    ]
    knowing = {path.parent.name for path in sources if "find_customer" in path.read_text()}
    assert knowing == {"desk"}


def test_extend_gives_at_run_time_just_what_it_declares_to_type_checkers():
    source = ast.parse(Path(extend.__file__).read_text())
    imports = [node for node in ast.walk(source) if isinstance(node, ast.ImportFrom)]
    declared = {
        one.name: node.module for node in imports for one in node.names if node.module != "typing"
    }
    assert declared == {name: f"bdi_plugin.{module}" for name, module in extend._MODULES.items()}
    assert all(hasattr(extend, name) for name in [*declared, *extend.__all__])

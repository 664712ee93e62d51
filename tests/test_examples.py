"""The examples, and the code in the README and the manual."""

import re
import runpy
import shlex
import subprocess
import sys

import pytest

from bdi_plugin import Plan
from bdi_plugin.testing import ScriptedModel
from docs.generate import commands, pages
from tests.conftest import ROOT
from tests.shop import PLAN, Agent

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("existing_agent", ["2 tool calls from 2 model calls"]),
        ("custom_graph", ["22 degrees"]),
        ("approvals", ["'amount': 1800", "Paid 1800 to Roofers Ltd"]),
        ("hierarchy", ["deploy(_after=[api_2, page_1])", "levels=2"]),
        ("mcp_tools", ["'bed 5 got 4.0 litres'", "-> list[{bed: int, lacking: float}]"]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*is in beta")
def test_example(name, printed, capfd):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    output = capfd.readouterr().out
    assert [text for text in printed if text not in output] == []


def test_the_example_plugin_works_once_installed(shop, tmp_path, monkeypatch):
    install = ["pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "--target=site"]
    subprocess.run([sys.executable, "-m", *install, ROOT / "examples/policy_plugin"], check=True)
    monkeypatch.syspath_prepend(tmp_path / "site")
    plans = ['s1 = email(to="x@other.org")', f"{PLAN}\ns4 = email(to=s1.name)", "pass"]
    run = Agent("nodes", "sync", plans, shop.tools)()
    assert run.turns[0].problems[0].code == "outside_address"
    assert "vetoed" in [call.status for call in run.steps] and "email" not in shop.called


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_a_page_s_code_runs(page, shop):
    """A page's blocks share their names. The reader brings `model` and `tools`."""
    names = {"model": ScriptedModel(lambda _: "pass"), "tools": shop.tools, "__name__": "page"}
    for code in blocks(page, "python"):
        exec(compile(code, page.name, "exec"), names)
    assert len(names) > 4


def test_the_pages_plans_and_links_are_real():
    for page in PAGES:
        for text in blocks(page, "plan"):
            assert Plan.parse(text).steps
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)


def test_the_generated_pages_are_current():
    stale = [name for name, text in pages().items() if (ROOT / "docs" / name).read_text() != text]
    assert stale == [], "run `make docs`"


def test_the_pages_commands_are_real():
    known = {tuple(path): command for path, command in commands()}
    lines = [line for page in PAGES for code in blocks(page, "sh") for line in code.splitlines()]
    typed = [shlex.split(line, comments=True) for line in lines if line.startswith("bdi ")]
    assert len(typed) > 10
    for words in typed:
        [(path, command)] = [(p, c) for p, c in known.items() if tuple(words[: len(p)]) == p]
        command.make_context(words[0], words[len(path) :])

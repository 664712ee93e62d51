"""Times the dashboard's pages at 10,000 and 1,000,000 runs, and `bdi --help` against Typer."""

import subprocess
import sys
import tempfile
from functools import partial

from fastapi.testclient import TestClient

from bdi_adapters.registry import Registry
from bdi_dashboard.server import make_app
from bdi_plugin import Store
from benchmarks.harness import medians, report
from benchmarks.large_store import ASKED, fill
from tests.shop import PLAN, Agent, Shop

PAGES = {
    "runs": "/runs",
    "filter": "/runs?namespace=tenant-7",
    "common_text": "/runs?q=refund",
    "absent_text": "/runs?q=nowhere",
    "absent_filters": "/runs?mode=plan&score=wrong",
    "run": "/runs/run-0000007",
    "review": "/review",
    "overview": "/",
}


def pages(folder: str) -> None:
    store = Store(folder)
    graph = Agent("nodes", "sync", [PLAN], Shop().tools, store=store).graph
    run = store.get(graph.invoke(ASKED)["bdi_run_id"])
    web = TestClient(make_app(store, Registry(home=folder)), "http://localhost")
    works = {name: lambda p=path: web.get(p).raise_for_status() for name, path in PAGES.items()}
    for start, stop in ((0, 10_000), (10_000, 1_000_000)):
        fill(store, run, start, stop)
        report(f"{stop:,} runs, ms", **medians(works, 3))


def start() -> None:
    commands = {"help": ["-m", "bdi_plugin", "--help"], "import_typer": ["-c", "import typer"]}
    run = partial(subprocess.run, check=True, capture_output=True)
    report("ms", **medians({n: partial(run, [sys.executable, *c]) for n, c in commands.items()}, 9))


if __name__ == "__main__":
    start()
    with tempfile.TemporaryDirectory() as name:
        pages(name)

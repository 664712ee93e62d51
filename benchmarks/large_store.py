"""Times queries, and measures export's memory, on stores of 10,000 and 1,000,000 runs."""

import random
import subprocess
import sys
import tempfile

import sqlalchemy as sa

from bdi_plugin import Run, Store
from bdi_plugin.store import tables
from benchmarks.harness import medians, report
from tests.servers import Postgres
from tests.shop import PLAN, REQUEST, Agent, Shop

ASKED = {"messages": [REQUEST]}
EXPORT = """
import atexit, pathlib, runpy
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: print(status.read_text().split("VmHWM:")[1].split()[0]))
runpy.run_module("bdi_plugin")
"""


def fill(store: Store, run: Run, start: int, stop: int) -> None:
    """Insert copies of a real run, in 100 namespaces, straight into the table of runs."""
    row = store._rows.encode(run).row
    for first in range(start, stop, 10_000):
        rows = [
            {
                **row,
                "id": f"run-{n:07}",
                "created": run.created + n,
                "namespace": f"tenant-{n % 100}",
                "thread": f"thread-{n // 3}",
                "body": row["body"].replace(run.id, f"run-{n:07}"),
            }
            for n in range(first, first + 10_000)
        ]
        with store._database.write() as connection:
            connection.execute(sa.insert(tables.runs), rows)


def queries(name: str, store: Store, size: int) -> None:
    rng = random.Random(0)

    def listing(**filters: object) -> object:
        return lambda: list(store.runs(newest_first=True, limit=50, **filters))

    works = {
        "feedback": lambda: store.feedback(f"run-{rng.randrange(size):07}", 1),
        "newest": listing(),
        "namespace": listing(namespace="tenant-7"),
        "thread": listing(thread="thread-7"),
        "failed": listing(status="failed"),
        "scored": listing(scored=True),
        "unscored": listing(scored=False),
        "mode": listing(mode="shadow"),
    }
    report(f"{name}, {size:,} runs, ms", **medians(works, 30))
    command = [sys.executable, "-c", EXPORT, "export", "/dev/null", "--store", store._location]
    printed = subprocess.check_output(command, text=True)
    report(f"{name}, export", peak_MB=int(printed.split()[-1]) / 1024)


def measure(name: str, store: Store) -> None:
    graph = Agent("nodes", "sync", [PLAN], Shop().tools, store=store).graph
    run = store.get(graph.invoke(ASKED)["bdi_run_id"])
    for start, stop in ((0, 10_000), (10_000, 1_000_000)):
        fill(store, run, start, stop)
        queries(name, store, stop)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        if "--postgres" in sys.argv:
            with Postgres() as server:
                measure("PostgreSQL", Store(server.database(), home=folder))
        else:
            measure("SQLite", Store(folder))

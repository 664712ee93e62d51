"""What logging adds to a three-step run with an instant model."""

import tempfile
from functools import partial

from bdi_plugin import Store
from benchmarks.harness import medians, report
from tests.servers import Postgres
from tests.shop import PLAN, REQUEST, Agent, Shop

ASKED = {"messages": [REQUEST]}


def measure(name: str, store: Store) -> None:
    for shell in ("middleware", "nodes"):
        graphs = {
            key: Agent(shell, "sync", lambda _: PLAN, Shop().tools, store=given).graph
            for key, given in {"logged": store, "unlogged": False}.items()
        }
        took = medians({key: partial(graph.invoke, ASKED) for key, graph in graphs.items()}, 400)
        report(f"{name}, ms a run of the {shell}", **took, added=took["logged"] - took["unlogged"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        measure("SQLite", Store(folder))
        with Postgres() as server:
            measure("PostgreSQL", Store(server.database(), home=folder))

"""How long 50 concurrent runs are delayed by a stalled store, and whether any is lost.

The delay is a batch's slowest run, less the slowest on a working store. The agent has a library.
"""

import asyncio
import logging
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from langchain_core.embeddings import DeterministicFakeEmbedding

from bdi_plugin import Library, Store
from benchmarks.harness import report
from tests.servers import Postgres, locked
from tests.shop import PLAN, REQUEST, Agent, Shop

RUNS = 50


async def batch(graph: Any, driver: str) -> tuple[float, float, list[str]]:
    """Run a batch at once, and return its seconds, the loop's longest pause, and the run ids."""
    loop = asyncio.get_running_loop()
    with ThreadPoolExecutor(RUNS) as pool:
        ask = (
            graph.ainvoke
            if driver == "async"
            else partial(loop.run_in_executor, pool, graph.invoke)
        )
        began, pause = time.monotonic(), 0.0
        configs = [{"configurable": {"bdi_namespace": f"{began}-{n}"}} for n in range(RUNS)]
        runs = asyncio.gather(*(ask({"messages": [REQUEST]}, config) for config in configs))
        while not runs.done():
            tick = time.monotonic()
            await asyncio.sleep(0.01)
            pause = max(pause, time.monotonic() - tick)
        return time.monotonic() - began, pause, [one["bdi_run_id"] for one in runs.result()]


def measure(name: str, location: str, stall: Callable[[], AbstractContextManager[Any]]) -> None:
    for driver in ("async", "sync"):
        with tempfile.TemporaryDirectory() as home:
            library = Library(embeddings=DeterministicFakeEmbedding(size=8))
            options = {"store": location, "home": home, "library": library}
            graph = Agent("middleware", driver, lambda _: PLAN, Shop().tools, **options).graph
            asyncio.run(batch(graph, driver))
            usual, usual_pause, _ = asyncio.run(batch(graph, driver))
            with stall():
                stalled, pause, ids = asyncio.run(batch(graph, driver))
            kept = {run.id for run in Store(location, home=home).runs(status="completed")}
            report(
                f"{name}, {driver}, seconds",
                usual=usual,
                stalled=stalled,
                delay=stalled - usual,
                usual_loop_pause=usual_pause,
                loop_pause=pause,
                lost=len(set(ids) - kept),
            )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        measure("SQLite, locked", folder, partial(locked, folder))
    with Postgres() as server:
        measure("PostgreSQL, locked", url := server.database(), partial(locked, url))
        measure("PostgreSQL, frozen", server.database(), server.frozen)

"""Counts the runs lost when eight agents share a store and are killed 100 times.

It is measured on SQLite and on PostgreSQL.
"""

import argparse
import multiprocessing
import os
import random
import tempfile
import time
from pathlib import Path

from bdi_plugin import Store
from benchmarks.harness import report
from tests.servers import Postgres
from tests.shop import PLAN, Agent, Shop, ask

WRITERS = 8


def write(location: str, home: str) -> None:
    """Run the agent until killed, and note each run's id once the agent has returned it."""
    graph = Agent("nodes", "sync", lambda _: PLAN, Shop().tools, store=location, home=home).graph
    acknowledged = os.open(f"{home}/acknowledged", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    while True:
        os.write(acknowledged, f"{ask(graph)['bdi_run_id']}\n".encode())


def measure(name: str, location: str, home: str, kills: int) -> None:
    rng, context = random.Random(0), multiprocessing.get_context("fork")

    def start() -> multiprocessing.process.BaseProcess:
        (process := context.Process(target=write, args=(location, home))).start()
        return process

    writers = [start() for _ in range(WRITERS)]
    for kill in range(kills + WRITERS):
        time.sleep(rng.uniform(0.1, 0.5))
        victim = writers.pop(rng.randrange(len(writers)))
        assert victim.is_alive()
        victim.kill()
        victim.join()
        writers += [start()] if kill < kills else []
    spooled = len(list(Path(home).glob("spool/*/*")))
    acknowledged = set(Path(home, "acknowledged").read_text().split())
    whole = {run.id for run in Store(location, home=home).runs(status="completed") if run.steps[2]}
    report(name, acknowledged=len(acknowledged), lost=len(acknowledged - whole), spooled=spooled)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    kills = parser.parse_args().kills
    with tempfile.TemporaryDirectory() as folder:
        measure("SQLite", folder, folder, kills)
    with tempfile.TemporaryDirectory() as folder, Postgres() as server:
        measure("PostgreSQL", server.database(), folder, kills)

"""Loads `bdi serve` with one caller and with 16, watches its memory, and then kills it."""

import argparse
import logging
import re
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from statistics import median

import psutil

from bdi_adapters import Cascade, LocalPlanner
from bdi_adapters.backend import Backend
from bdi_adapters.remote.client import RemoteServing
from bdi_training.evaluation.replay import ReplayAgent
from bdi_training.evaluation.report import read_files
from bdi_training.reporter import ProgressReporter
from benchmarks.harness import report
from benchmarks.lines import Turns, line_options, logged_turns

CALLERS = 16


def load(backend: Backend, some: list[Turns], callers: int, server: psutil.Process) -> list[float]:
    """Play conversations, each line after the last. Return the server's MB after each turn."""

    def play(turns: Turns) -> None:
        for turn in turns:
            for line in turn:
                backend.complete(line).result()
            memory.append(server.memory_info().rss / 2**20)

    memory, began = list[float](), time.perf_counter()
    with ThreadPoolExecutor(callers) as pool:
        list(pool.map(play, some))
    rate = len(memory) / (time.perf_counter() - began)
    report(f"{callers} callers", turns=len(memory), turns_a_second=rate)
    return memory


def kill_under_agents(given: argparse.Namespace, url: str, server: psutil.Process) -> None:
    """Replay conversations through real agents, and kill the server a third of the way through."""
    files, tools = [str(given.folder / "dev.jsonl.gz")], str(given.folder / "tools.json")
    logs = read_files(files, tools, ProgressReporter())
    planner = LocalPlanner(adapter=given.adapter, backend="remote", options={"urls": url})
    agent, turns = ReplayAgent(Cascade(planner), logs.catalog, logs.conversations), []
    for number, replayed in enumerate(agent.replay(logs.conversations[:150], CALLERS)):
        turns += replayed
        if number == 50:
            server.kill()
    handed = [turn for turn in turns if any(one.handover == "error" for one in turn.run.turns)]
    statuses = Counter(turn.run.status for turn in turns)
    report("killed", turns=len(turns), handed_to_the_host=len(handed), **statuses)


def measure(given: argparse.Namespace, url: str, server: psutil.Process) -> None:
    # A long timeout, since the first request waits for the version to load.
    backend, manifest = RemoteServing(given.adapter, urls=url, timeout=60).serve(given.adapter)
    # A conversation comes round again only after thousands of others, long after its cache is gone.
    conversations = cycle(logged_turns(given.folder, "train", manifest))
    load(backend, list(islice(conversations, 100)), CALLERS, server)
    load(backend, list(islice(conversations, 60)), 1, server)
    many, count = list[Turns](), 0
    while count < given.turns:
        many.append(next(conversations))
        count += len(many[-1])
    memory = load(backend, many, CALLERS, server)
    fifths = [memory[len(memory) * at // 5 : len(memory) * (at + 1) // 5] for at in range(5)]
    report("median MB by fifths", **{str(n): median(part) for n, part in enumerate(fifths, 1)})
    load(backend, list(islice(conversations, 60)), 1, server)
    kill_under_agents(given, url, server)


if __name__ == "__main__":
    parser = line_options()
    parser.add_argument("--turns", type=int, default=10_000)
    parser.add_argument("--int8", action="append_const", const="--int8", dest="flags", default=[])
    logging.disable(logging.WARNING)
    options = parser.parse_args()
    command = [
        sys.executable,
        "-m",
        "bdi_plugin",
        "serve",
        *options.flags,
        "--port=0",
        "--registry",
    ]
    with subprocess.Popen([*command, options.registry.location], stdout=subprocess.PIPE) as process:
        try:
            address = re.search(r"http://\S+", process.stdout.readline().decode())[0]
            measure(options, address, psutil.Process(process.pid))
        finally:
            process.kill()

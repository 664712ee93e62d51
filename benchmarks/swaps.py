"""Counts failed runs, and measures memory, over 100 promotions while 16 callers use an agent.

The adapters are those of the 135M model.
"""

import logging
import statistics
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from bdi_adapters import LocalPlanner
from bdi_adapters.registry import Registry
from bdi_plugin import BDI, Limits, Store
from bdi_plugin.effects import in_thread
from benchmarks.harness import report
from benchmarks.serving import demo_adapter

SWAPS, CALLERS, VERSIONS = 100, 16, 4


def resident_megabytes() -> int:
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) // 1024


def ping() -> None:
    """Do nothing."""


def measure(home: str) -> None:
    source, weights = demo_adapter()
    registry, store = Registry(home=home), Store(home)
    # More versions than stay loaded, so that every swap loads one and frees one.
    versions = [
        registry.publish(weights.adapter, source.manifest(weights.name)).version
        for _ in range(VERSIONS)
    ]
    registry.promote(versions[-1])
    # Every plan is cut off, so each run has two turns, with room for a swap between them.
    planner = LocalPlanner(weights.base, home=home, max_tokens=1)
    agent = BDI(planner, [ping], store=store, library=False, limits=Limits(retries=1)).compile()
    counts, seen, done = Counter(runs=0, failed=0, mixed=0), set(), threading.Event()

    def call() -> None:
        while not done.wait(0.5):
            run = store.get(agent.invoke({"messages": ["Hi"]})["bdi_run_id"])
            used = [turn.adapter for turn in run.turns if turn.kind in ("plan", "retry")]
            counts.update(runs=1, failed=len(used) != 2 or None in used, mixed=len(set(used)) > 1)
            seen.update(used)

    callers, memory = [in_thread(call) for _ in range(CALLERS)], []
    for swap in range(SWAPS):
        registry.promote(version := versions[swap % VERSIONS])
        seen.clear()
        while version not in seen:
            time.sleep(0.02)
        memory.append(resident_megabytes())
    done.set()
    for caller in callers:
        caller.result()
    report(f"{SWAPS} swaps", **counts)
    report(
        "median MB",
        **{f"swaps_{n}+": statistics.median(memory[n : n + 20]) for n in range(0, SWAPS, 20)},
    )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        measure(folder)

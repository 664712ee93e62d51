"""Options, timing and reporting that the benchmarks share."""

import argparse
import json
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any


def data_set(name: str) -> list[dict[str, Any]]:
    """Every row of a public data set, from the folder that `--data` names."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", type=Path, required=True, help=f"the folder that holds {name}/")
    paths = sorted((parser.parse_args().data / name).glob("*.jsonl"))
    if not paths:
        parser.error(f"there is no {name}/*.jsonl in that folder")
    return [json.loads(line) for path in paths for line in path.read_text("utf-8").splitlines()]


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """Call `work`, and return the milliseconds that it took and its result."""
    began = time.perf_counter()
    result = work()
    return 1000 * (time.perf_counter() - began), result


def medians(works: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """Return each function's median time in milliseconds, after one round of warm-up.

    The functions take turns, so that drift in the machine's speed affects them all alike.
    """
    times = [[timed(work)[0] for work in works.values()] for _ in range(rounds + 1)][1:]
    return dict(zip(works, map(statistics.median, zip(*times, strict=True)), strict=True))


def report(title: str, **figures: Any) -> None:
    shown = (f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in figures.items())
    print(f"{title}: {' '.join(shown)}", flush=True)

"""Measures how many turns a second `bdi import` stores, and its peak memory at two sizes.

Each import is a process of its own, timed whole, start-up included. The peer only parses the same
file with `json`. The larger log is copies of the data set, each with its own system prompt and call
ids, so that no run repeats. The gateway's log has one record for each model call.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import medians, report


def conversations(path: Path, copies: int) -> Iterator[dict[str, Any]]:
    for copy in range(copies):
        with gzip.open(path, "rt", encoding="utf-8") as lines:
            for line in lines:
                record = json.loads(line.replace('"call_', f'"call_{copy}_'))
                record["id"] += f"-{copy}"
                record["messages"].insert(0, {"role": "system", "content": f"Shop {copy}."})
                yield record


def model_calls(records: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for record in records:
        for at, message in enumerate(record["messages"]):
            if message["role"] == "assistant":
                request = {"messages": record["messages"][:at], "tools": record["tools"]}
                yield {"request": request, "response": {"choices": [{"message": message}]}}


def parse(log: Path) -> None:
    with log.open(encoding="utf-8") as lines:
        for line in lines:
            json.loads(line)


def measure(title: str, records: Iterable[dict[str, Any]]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        with (log := Path(folder, "log.jsonl")).open("w", encoding="utf-8") as file:
            file.writelines(f"{json.dumps(record)}\n" for record in records)
        options = ["import", str(log), "--home", folder, "--score", "1", "--json"]
        began = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, "-m", "bdi_plugin", *options], stdout=subprocess.PIPE
        ) as process:
            turns = json.loads(process.stdout.read())["imported"]
            usage = os.wait4(process.pid, 0)[2]
        seconds, cpu_seconds = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
        parsing = medians({"json": lambda: parse(log)}, 3)["json"] / 1000
        report(
            title,
            file_mb=log.stat().st_size / 1e6,
            turns=turns,
            turns_a_second=turns / seconds,
            turns_a_cpu_second=turns / cpu_seconds,
            times_parsing=seconds / parsing,
            peak_mb=usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds coffee/")
    parser.add_argument("--copies", type=int, default=4, help="the size of the larger log")
    options = parser.parse_args()
    path = options.data / "coffee" / "train.jsonl.gz"
    measure("coffee", conversations(path, 1))
    measure(f"coffee, {options.copies} copies", conversations(path, options.copies))
    measure("coffee, as a gateway logs it", model_calls(conversations(path, 1)))


if __name__ == "__main__":
    main()

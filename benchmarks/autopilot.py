"""Plays conversations as live traffic, with an empty home, no scores and only the autopilot.

Each conversation is played once, at a steady pace, so no adapter has seen the ones that it is
measured on. Half way, one tool's parameter is renamed.
"""

import argparse
import json
import logging
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from bdi_adapters import Cascade, LocalPlanner
from bdi_plugin import Catalog, Store
from bdi_plugin.extend import Call, Conversation
from bdi_training.evaluation.figures import Figures, figures_of
from bdi_training.evaluation.replay import AT_ONCE, ReplayAgent, ReplayedTurn
from bdi_training.evaluation.report import read_files
from bdi_training.reporter import ProgressReporter, configure_process
from benchmarks.harness import report
from benchmarks.plot import line_plot

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
WINDOW = 100


class Rename(NamedTuple):
    tool: str
    old: str
    new: str

    def catalog(self, catalog: Catalog) -> Catalog:
        def renamed(text: str) -> str:
            return text.replace(json.dumps(self.old), json.dumps(self.new))

        tools = (tool.to_dict() for tool in catalog)
        return Catalog(
            json.loads(renamed(json.dumps(one))) if one["name"] == self.tool else one
            for one in tools
        )

    def conversation(self, one: Conversation) -> Conversation:
        turns = (replace(e, calls=tuple(map(self._call, e.calls))) for e in one.thread.exchanges)
        return replace(one, thread=replace(one.thread, exchanges=tuple(turns)))

    def _call(self, call: Call) -> Call:
        args = {self.new if name == self.old else name: value for name, value in call.args.items()}
        return call.but(args=args) if call.tool == self.tool else call


def figures(played: list[list[ReplayedTurn]]) -> Figures:
    turns = [turn for own in played for turn in own]
    return figures_of(turns, turns)


def play(
    agent: ReplayAgent, some: list[Conversation], minutes: float, began: float
) -> list[list[ReplayedTurn]]:
    """Play conversations over `minutes`. A request that raises ends the benchmark."""
    start, played = time.monotonic(), list[list[ReplayedTurn]]()

    def one(at: int) -> list[ReplayedTurn]:
        time.sleep(max(start + 60 * minutes * at / len(some) - time.monotonic(), 0))
        return next(agent.replay([some[at]], 1))

    with ThreadPoolExecutor(AT_ONCE) as pool:
        for turns in pool.map(one, range(len(some))):
            played.append(turns)
            if len(played) % WINDOW == 0:
                latest = figures(played[-WINDOW:])
                report(
                    f"{len(played)} conversations",
                    minute=(time.monotonic() - began) / 60,
                    big_calls=latest.big_calls.rate,
                    wrong_writes=latest.wrong_writes,
                )
    return played


def measure(given: argparse.Namespace, home: str) -> None:
    files = [str(given.folder / f"{part}.jsonl.gz") for part in ("train", "dev")]
    logs = read_files(files, str(given.folder / "tools.json"), ProgressReporter())
    rename, some = Rename(*given.rename), logs.conversations[: given.conversations]
    half = len(some) // 2
    halves = {
        "before the rename": (logs.catalog, some[:half]),
        "after it": (rename.catalog(logs.catalog), list(map(rename.conversation, some[half:]))),
    }
    planner, store = Cascade(LocalPlanner(home=home)), Store(home)
    command = [sys.executable, "-m", "bdi_plugin", "autopilot", "--base", BASE, "--home", home]
    began, whole = time.monotonic(), list[list[ReplayedTurn]]()
    with subprocess.Popen([*command, *given.options]) as autopilot:
        try:
            for name, (catalog, own) in halves.items():
                agent = ReplayAgent(planner, catalog, own, store)
                whole += (played := play(agent, own, given.minutes / 2, began))
                report(
                    name,
                    last_big_calls=figures(played[-2 * WINDOW :]).big_calls,
                    wrong_writes=figures(played).wrong_writes,
                    turns=sum(map(len, played)),
                    with_a_failed_call=sum(t.run.status == "failed" for ts in played for t in ts),
                )
        finally:
            autopilot.kill()
    ends = range(WINDOW, len(whole) + 1, WINDOW // 4)
    points = [(end, figures(whole[end - WINDOW : end]).big_calls.rate or 0) for end in ends]
    title = "Big-model calls, as a share of the plain agent's"
    drawn = line_plot(points, title, "conversations served", (half, "a parameter is renamed"))
    given.plot.write_text(drawn, "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path, help="with train.jsonl.gz, dev.jsonl.gz, tools.json")
    parser.add_argument("--rename", nargs=3, metavar=("TOOL", "OLD", "NEW"), required=True)
    parser.add_argument("--minutes", type=float, default=90, help="for all of the traffic")
    parser.add_argument("--conversations", type=int)
    parser.add_argument("--home", help="an empty folder, to keep what the run leaves")
    parser.add_argument("--plot", type=Path, default="autopilot.svg")
    parser.add_argument("--option", action="append", dest="options", default=[])
    configure_process()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as temporary:
        options = parser.parse_args()
        measure(options, options.home or temporary)

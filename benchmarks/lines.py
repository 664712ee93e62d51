"""The requests that an adapter gets in logged conversations, for the serving benchmarks.

Each prompt has the logged lines before it, so every back end is given exactly the same work.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

from bdi_adapters.backend import Request
from bdi_adapters.line_grammar import line_grammar
from bdi_adapters.manifest import Manifest
from bdi_adapters.registry import Registry
from bdi_plugin.extend import Exchange, Thread, Transcript, TranscriptFormat
from bdi_training.evaluation.report import read_files
from bdi_training.reporter import ProgressReporter

Turns = list[list[Request]]
"""A conversation's turns, each with a request for every call and one for `done`."""


def line_options() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path, help="with train.jsonl.gz, dev.jsonl.gz, tools.json")
    parser.add_argument("--registry", type=Registry, required=True)
    parser.add_argument("--adapter", default="v0001", help="one that was trained on that set")
    return parser


def logged_turns(folder: Path, part: str, manifest: Manifest) -> Iterator[Turns]:
    files, tools = [str(folder / f"{part}.jsonl.gz")], str(folder / "tools.json")
    for number, one in enumerate(read_files(files, tools, ProgressReporter()).conversations):
        yield [
            list(_requests(one.thread, at, manifest.transcript, f"{part}/{number}"))
            for at in range(len(one.thread.exchanges))
        ]


def _requests(thread: Thread, at: int, format: TranscriptFormat, name: str) -> Iterator[Request]:
    turn = thread.exchanges[at]
    for made in range(len(turn.calls) + 1):
        so_far = (*thread.exchanges[:at], Exchange(turn.request, turn.calls[:made]))
        transcript = Transcript(Thread(so_far, thread.instructions), format, unfinished=True)
        yield Request(
            [], 64, 0, line_grammar(transcript.scope), None, transcript.prompt(), thread=name
        )

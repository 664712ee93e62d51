"""The baseline for conversations: copy the next line of the most similar logged turns.

It uses an adapter's transcripts, references, verifier, thresholds and replay, but no model.
"""

import argparse
import logging
import math
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable
from concurrent.futures import Future
from itertools import pairwise
from pathlib import Path

from bdi_adapters import LocalPlanner
from bdi_adapters.backend import Completion, Request
from bdi_adapters.manifest import Manifest
from bdi_adapters.registry import Registry
from bdi_adapters.stages import MinConfidence
from bdi_plugin.transcripts.builder import Transcript
from bdi_plugin.transcripts.conversations import Conversation, split_conversations
from bdi_plugin.transcripts.learn_format import learn_format
from bdi_training.evaluation.figures import figures_of
from bdi_training.evaluation.replay import ReplayAgent, ReplayedTurn
from bdi_training.evaluation.report import read_files
from bdi_training.evaluation.thresholds import behind_cascade, calibrate_thresholds
from bdi_training.reporter import ProgressReporter
from benchmarks.harness import report

NEIGHBOURS = 10


def features_of(prompt: str) -> tuple[tuple[str, ...], set[tuple[str, ...]]]:
    """Return the tools called so far in this turn, and the prompt's word and bigram features."""
    lines = prompt.lower().splitlines()
    start = max((at for at, line in enumerate(lines) if line.startswith("user:")), default=0)
    called = tuple(line.split()[0] for line in lines[start + 1 :] if not line.startswith("<"))
    features = set()
    for at, line in enumerate(lines):
        place = "now" if at >= start else "reply" if at == start - 1 else "before"
        words = re.findall(r"\w+", line)
        if place != "before" or not line.startswith(("user:", "agent:", "<")):
            features |= {(place, *gram) for gram in (*zip(words), *pairwise(words))}
    return called, features


class NearestTurn:
    """A back end in which the nearest logged turns, by TF-IDF, vote for the next line.

    The winner's share of the vote is its confidence.
    """

    def __init__(self, transcripts: Iterable[Transcript]) -> None:
        examples = [
            (*features_of("".join(line.text for line in one.lines[:at])), line.text)
            for one in transcripts
            for at, line in enumerate(one.lines)
            if line.author == "adapter"
        ]
        counts = Counter(feature for _, features, _ in examples for feature in features)
        self.weights = {f: math.log(len(examples) / count) ** 2 for f, count in counts.items()}
        self.lines = [line for _, _, line in examples]
        self.norms = [self._norm(features) for _, features, _ in examples]
        self.index = defaultdict(list)
        for number, (called, features, _) in enumerate(examples):
            for feature in features:
                self.index[called, feature].append(number)

    def _norm(self, features: set[tuple[str, ...]]) -> float:
        return math.sqrt(sum(self.weights[feature] for feature in features))

    def complete(self, request: Request) -> Future[Completion]:
        called, features = features_of(request.opening)
        scores, votes = Counter[int](), Counter[str]()
        for feature in features:
            for number in self.index.get((called, feature), ()):
                scores[number] += self.weights[feature] / self.norms[number]
        for number, score in scores.most_common(NEIGHBOURS):
            votes[self.lines[number]] += score**2
        [(line, share)] = votes.most_common(1) or [("?\n", 0)]
        future = Future[Completion]()
        future.set_result(Completion(line, [], [], share / (votes.total() or 1), 0, False))
        return future


def measure(folder: Path, scratch: Path) -> None:
    tools, reporter = str(folder / "tools.json"), ProgressReporter(stderr=True)
    train, dev = (
        read_files([str(folder / f"{n}.jsonl.gz")], tools, reporter) for n in ("train", "dev")
    )
    training, held_out = split_conversations(train.conversations)
    format = learn_format(training, train.catalog)
    backend = NearestTurn(Transcript(one.thread, format) for one in training)
    for name in ("adapter_config.json", "adapter_model.safetensors"):
        (scratch / name).write_text("{}")
    registry = Registry(scratch.with_name("registry"))
    version = registry.publish(scratch, Manifest(base="none", transcript=format)).version
    planner = LocalPlanner(registry=registry.location, adapter=version)
    planner._serving.load = lambda _: backend

    def replayed(conversations: list[Conversation]) -> list[ReplayedTurn]:
        agent = ReplayAgent(planner, train.catalog, conversations)
        return [turn for turns in agent.replay(conversations, 1) for turn in turns]

    thresholds = calibrate_thresholds(replayed(held_out), 0.02)
    turns = replayed(dev.conversations)
    cascade = behind_cascade(turns, MinConfidence(thresholds.reads, thresholds.for_writes()))
    report(folder.name, **figures_of(turns, cascade)._asdict())


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path, help="with train.jsonl.gz, dev.jsonl.gz, tools.json")
    with tempfile.TemporaryDirectory() as temporary:
        (adapter := Path(temporary, "adapter")).mkdir()
        measure(parser.parse_args().folder, adapter)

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
ARGUMENT = re.compile(r"(?P<before>(?:^\S+ |; |\{)(?P<name>\w+) )(?P<value>[^@;\[\]{}\n]+)")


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

    The winner's share of the vote is its confidence. With `fills`, each value in a line is first
    replaced by the logged value of that parameter that the conversation mentioned last.
    """

    def __init__(self, transcripts: Iterable[Transcript], *, fills: bool) -> None:
        self.fills = fills
        examples = [
            (*features_of("".join(line.text for line in one.lines[:at])), line.text)
            for one in transcripts
            for at, line in enumerate(one.lines)
            if line.author == "adapter"
        ]
        counts = Counter(feature for _, features, _ in examples for feature in features)
        self.weights = {f: math.log(len(examples) / count) ** 2 for f, count in counts.items()}
        self.lines = [line for _, _, line in examples]
        self.values = defaultdict[str, set[str]](set)
        for found in (found for line in self.lines for found in ARGUMENT.finditer(line)):
            self.values[found["name"]].add(found["value"])
        self.norms = [self._norm(features) for _, features, _ in examples]
        self.index = defaultdict(list)
        for number, (called, features, _) in enumerate(examples):
            for feature in features:
                self.index[called, feature].append(number)

    def _norm(self, features: set[tuple[str, ...]]) -> float:
        return math.sqrt(sum(self.weights[feature] for feature in features))

    def _filled(self, line: str, said: str) -> str:
        def latest(found: re.Match[str]) -> str:
            known = self.values[found["name"]]
            places = [(said.rfind(f" {value.lower()}"), len(value), value) for value in known]
            ends = [(at + size, size, value) for at, size, value in places if at >= 0]
            return found["before"] + (max(ends)[2] if ends else found["value"])

        return ARGUMENT.sub(latest, line)

    def complete(self, request: Request) -> Future[Completion]:
        called, features = features_of(request.opening)
        scores, votes = Counter[int](), Counter[str]()
        for feature in features:
            for number in self.index.get((called, feature), ()):
                scores[number] += self.weights[feature] / self.norms[number]
        said = request.opening.lower()
        for number, score in scores.most_common(NEIGHBOURS):
            line = self.lines[number]
            votes[self._filled(line, said) if self.fills else line] += score**2
        [(line, share)] = votes.most_common(1) or [("?\n", 0)]
        future = Future[Completion]()
        future.set_result(Completion(line, [], [], share / (votes.total() or 1), 0, False))
        return future


def measure(folder: Path, scratch: Path, *, fills: bool) -> None:
    tools, reporter = str(folder / "tools.json"), ProgressReporter(stderr=True)
    train, dev = (
        read_files([str(folder / f"{n}.jsonl.gz")], tools, reporter) for n in ("train", "dev")
    )
    training, held_out = split_conversations(train.conversations)
    format = learn_format(training, train.catalog)
    backend = NearestTurn((Transcript(one.thread, format) for one in training), fills=fills)
    for name in ("adapter_config.json", "adapter_model.safetensors"):
        (scratch / name).write_text("{}")
    registry = Registry(scratch.with_name("registry"))
    version = registry.publish(scratch, Manifest(base="none", transcript=format)).version
    planner = LocalPlanner(registry=registry.location, adapter=version)
    planner._versions(None).load = lambda _: backend

    def replayed(conversations: list[Conversation]) -> list[ReplayedTurn]:
        agent = ReplayAgent(planner, train.catalog, conversations)
        return [turn for turns in agent.replay(conversations, 1) for turn in turns]

    thresholds = calibrate_thresholds(replayed(held_out), 0.02)
    turns = replayed(dev.conversations)
    cascade = behind_cascade(turns, MinConfidence.of(thresholds))
    report(folder.name, **figures_of(turns, cascade)._asdict())


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path, help="with train.jsonl.gz, dev.jsonl.gz, tools.json")
    parser.add_argument("--fill", action="store_true", help="use the values last mentioned")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        (adapter := Path(temporary, "adapter")).mkdir()
        measure(given.folder, adapter, fills=given.fill)

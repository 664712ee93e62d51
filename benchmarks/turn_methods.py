"""Gives each method the signal that it exists for, on real conversations, beside its control.

The start is `sft` on 150 conversations. The logged calls of the others are hidden in a sandbox,
and only `srl`, its control and `auto` are shown some. Adapters and results are kept in `--home`,
so a second run does only what is missing.
"""

import argparse
import json
import logging
import random
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from bdi_adapters import LocalPlanner
from bdi_adapters.manifest import Manifest
from bdi_adapters.registry import Registry
from bdi_plugin.extend import Conversation, split_conversations
from bdi_training.environments.logged_turns import LoggedTurns
from bdi_training.evaluation.gate import mcnemar_pvalue
from bdi_training.evaluation.heldout import HeldOut
from bdi_training.evaluation.replay import AT_ONCE
from bdi_training.evaluation.report import read_files
from bdi_training.evaluation.trials import Trial
from bdi_training.job import Job, Trained, Trainer
from bdi_training.methods import auto, flow_grpo, sdpo, sft, srl, ttrl
from bdi_training.methods.chain import Chain
from bdi_training.reporter import ProgressReporter, configure_process
from benchmarks.controls import CONTROLS, given
from benchmarks.harness import report
from benchmarks.training import transcript_job
from tests.models import BASE

LABELLED, TUNING, LONG = 150, 250, 3
# With the outcome as its reward, Flow-GRPO is GRPO on the rollouts that SDPO would make.
PAIRS = {"flow-grpo": "own-successes", "sdpo": "flow-grpo", "ttrl": "own-likeliest", "srl": "sft"}


def srl_then_outcomes(job: Job) -> Trained:
    """Rehearsal is off for SRL, because it would be `sft` on the same steps."""
    chain = Chain(job)
    chain.run(srl.train, 2 / 3, {"rehearsed": 0, **job.settings})
    chain.run(flow_grpo.train, 1, {"rehearsed": 0})
    return chain.result()


def auto_with_no_sandbox(job: Job) -> Trained:
    return auto.train(replace(job, environment=None))


TRAINERS: dict[str, Trainer] = {
    "flow-grpo": flow_grpo.train,
    "sdpo": sdpo.train,
    "ttrl": ttrl.train,
    **{name: train for name, train in CONTROLS.items() if name in PAIRS.values()},
    "srl": srl_then_outcomes,
    "sft": partial(given, sft.train, epochs=100),
    "auto": auto.train,
    "auto-unscored": auto_with_no_sandbox,
}


def long_turns(conversations: list[Conversation]) -> list[Conversation]:
    """Keep as lessons only the turns with three calls, or with as many as the longest tenth has."""
    sizes = sorted(len(turn.calls) for one in conversations for turn in one.thread.exchanges)
    least = min(LONG, sizes[len(sizes) * 9 // 10])
    cut = (
        replace(
            c,
            taught={t: r for t, r in c.taught.items() if len(c.thread.exchanges[t].calls) >= least},
        )
        for c in conversations
    )
    return [one for one in cut if one.taught]


class Bench:
    def __init__(self, folder: Path, home: Path, *, tune: bool) -> None:
        read = partial(read_files, tools=str(folder / "tools.json"), reporter=ProgressReporter())
        logs, self.home = read([str(folder / "train.jsonl.gz")]), home / folder.name
        training, tuning = split_conversations(logs.conversations)
        random.Random(0).shuffle(training)
        self.labelled, self.hidden = training[:LABELLED], training[LABELLED:]
        self.split = "tuning" if tune else "dev"
        scored = tuning[:TUNING] if tune else read([str(folder / "dev.jsonl.gz")]).conversations
        self.held_out = HeldOut(None, known=logs.catalog, conversations=scored)
        job = transcript_job(BASE, self.labelled, logs.catalog, 30, self.home)
        self.job = replace(job, catalog=logs.catalog)

    def train(self, label: str, trainer: Trainer, **changes: Any) -> Path:
        """Train an adapter unless it is there already, and return its folder."""
        registry, work = Registry(self.home / label), self.home / "work" / label
        if not registry.manifests():
            job = replace(
                self.job,
                output=work / "adapter",
                checkpoints=work,
                curves=lambda name, step, figures: step % 10 or report(f"{name} {step}", **figures),
                **changes,
            )
            trained = trainer(job)
            manifest = Manifest(base=BASE, transcript=job.transcript, settings=trained.settings)
            registry.publish(job.output, manifest)
        return registry.fetch(registry.manifest("v0001"))

    def trials(self, label: str) -> list[Trial]:
        if not (path := self.home / f"{label}.{self.split}.json").exists():
            planner = LocalPlanner(registry=self.home / label, adapter="v0001")
            made = self.held_out.trials(planner, None, AT_ONCE)
            path.write_text(json.dumps([[one.category, one.success] for one in made]))
        return [Trial(*row) for row in json.loads(path.read_text())]

    def run(self, name: str, label: str, **changes: Any) -> None:
        shown = long_turns(self.hidden) if name in ("srl", "sft", "auto") else []
        self.train(
            label,
            TRAINERS[name],
            parent=self.train("start", sft.train, settings={"epochs": 10}),
            learned={run for one in self.labelled for run in one.run_ids},
            conversations=[*self.labelled, *shown],
            unjudged=[replace(one, taught={}, unjudged=one.taught) for one in self.hidden],
            environment=LoggedTurns(self.hidden, self.job.catalog),
            **changes,
        )
        trials, start = self.trials(label), self.trials("start")
        errors, before = (sum(not one.success for one in side) for side in (trials, start))
        report(
            label,
            turns=len(trials),
            errors=errors,
            of_the_start=before,
            removed=1 - errors / before,
            p=mcnemar_pvalue(trials, start, "two-sided"),
            steps=Registry(self.home / label).manifest("v0001").settings["steps"],
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path, help="with train.jsonl.gz, dev.jsonl.gz, tools.json")
    parser.add_argument("methods", nargs="*", default=list(TRAINERS))
    parser.add_argument("--home", type=Path, default=".bdi-methods")
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--tune", action="store_true", help="score on a held-out part of train")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    options = parser.parse_args()
    configure_process()
    logging.disable(logging.WARNING)
    bench = Bench(options.folder, options.home.absolute(), tune=options.tune)
    settings = dict(pair.split("=") for pair in options.set)
    for seed in options.seeds:
        rest = "-".join([f"{options.minutes:g}min", f"seed{seed}", *options.set])
        for method in options.methods:
            bench.run(
                method, f"{method}-{rest}", minutes=options.minutes, seed=seed, settings=settings
            )
        for pair in (pair for pair in PAIRS.items() if set(pair) <= set(options.methods)):
            ours, theirs = (bench.trials(f"{name}-{rest}") for name in pair)
            report(" against ".join(pair), p=mcnemar_pvalue(ours, theirs, "two-sided"))

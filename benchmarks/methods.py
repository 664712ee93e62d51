"""Trains each method from the same warm start, and compares them on held-out tasks.

`desk` is the support desk once its phrasing has drifted, and `htdag` is HTDAG. Adapters and trials
are kept in `--home`, so a second run does only what is missing.
"""

import argparse
import json
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from bdi_adapters import LocalPlanner
from bdi_adapters.manifest import Manifest
from bdi_adapters.registry import Registry
from bdi_plugin import Library, Store
from bdi_plugin.plugins.manager import OFFLINE, choose_offer, make_manager
from bdi_training import Task
from bdi_training.data.dataset import collect
from bdi_training.data.examples import prompt_format_for
from bdi_training.data.references import references
from bdi_training.environments.desk.environment import DriftedDesk, SupportDesk
from bdi_training.environments.desk.requests import generate
from bdi_training.environments.htdag.environment import Htdag
from bdi_training.evaluation.gate import mcnemar_pvalue, success_rate
from bdi_training.evaluation.trials import Trial, in_environment
from bdi_training.job import Job
from bdi_training.reporter import configure_process
from benchmarks.controls import CONTROLS
from benchmarks.harness import report
from tests.models import BASE, first, observe

WARM_RUNS = {"desk": 120, "htdag": 60}
WARM_STEPS = {"desk": 50, "htdag": 100}


class Bench:
    def __init__(self, name: str, home: Path, split: str, tasks: int) -> None:
        self.name, self.home, self.split, self.count = name, home / name, split, tasks
        self.environment = DriftedDesk() if name == "desk" else Htdag()
        self.store, self.references = Store(self.home), references(self.environment)
        if name == "desk":
            if not any(self.store.runs()):
                observe(SupportDesk(), first(SupportDesk(), "train", WARM_RUNS[name]), self.store)
            self.examples = collect(self.store.runs()).examples
        else:
            known = {task.request for task in first(self.environment, "train", WARM_RUNS[name])}
            self.examples = [e for e in self.references if e.request in known]

    def registry(self, label: str) -> Registry:
        return Registry(self.home / label)

    def train(self, label: str, method: str, minutes: float, **changes: Any) -> None:
        if self.registry(label).manifests():
            return
        warm = next(iter(self.registry("warm").manifests()), None)
        job = Job(
            base=BASE,
            revision=None,
            parent=warm and self.registry("warm").fetch(warm),
            examples=self.examples,
            style=prompt_format_for(self.examples),
            environment=self.environment,
            minutes=minutes,
            seed=0,
            output=self.home / "work" / label / "adapter",
            checkpoints=self.home / "work" / label,
            say=print,
            progress=lambda *_: None,
            curves=lambda name, step, figures: report(
                f"{time.strftime('%X')} {name} {step}", **figures
            ),
        )
        offers = make_manager(OFFLINE).hook.bdi_trainers()
        trainer = CONTROLS.get(method) or choose_offer(offers, method, "method")
        trained = trainer(replace(job, **changes))
        manifest = Manifest(base=BASE, style=trained.style, settings=trained.settings)
        self.registry(label).publish(job.output, manifest)

    def tasks(self) -> list[Task]:
        """Return the tasks to evaluate on.

        Settings were chosen on the desk's "test" and "tuning" splits. "fresh" holds further tasks
        of the same kind, which played no part in that choice.
        """
        if self.split not in ("tuning", "fresh"):
            return first(self.environment, self.split, self.count)
        used = {task.request for task in self.environment.tasks("test")}
        more = (task for task in generate("test", 1, drifted=True) if task.request not in used)
        return list(islice(more, start := 200 * (self.split == "fresh"), start + self.count))

    def trials(self, label: str) -> list[Trial]:
        path = self.home / f"{label}.{self.split}.json"
        if not path.exists():
            alone = label == "library"
            planner = LocalPlanner(
                BASE,
                registry=self.registry(label.removesuffix("+vote")).location,
                adapter=None if alone else "v0001",
                votes=8 if label.endswith("+vote") else 1,
                max_tokens=192,
            )
            library = Library(self.store) if alone else None
            made = in_environment(planner, self.environment, self.tasks(), library)
            path.write_text(json.dumps([t._replace(shape=None) for t in made]))
        return [Trial(*row) for row in json.loads(path.read_text())]

    def measure(self, label: str) -> None:
        began, trials, warm = time.monotonic(), self.trials(label), self.trials("warm")
        trained = [m.settings for m in self.registry(label).manifests()]
        report(
            f"{self.name} {label}",
            **success_rate(trials),
            gain=success_rate(trials)["success"] / max(success_rate(warm)["success"], 1e-9) - 1,
            p=mcnemar_pvalue(trials, warm, "two-sided"),
            cycles=sum(trial.cycle for trial in trials),
            **{key: one[key] for one in trained for key in ("steps", "seconds")},
            measured_in=time.monotonic() - began,
        )


def run(bench: Bench, labels: Sequence[str], minutes: float, settings: dict[str, Any]) -> None:
    """Train and measure each label.

    A label is a method or a control, with an optional `:suffix` to tell its runs apart, or one of
    the baselines `warm`, `warm+vote`, `library` and `more-sft`.
    """
    bench.train("warm", "sft", 20, settings={"steps": WARM_STEPS[bench.name]})
    for label in labels:
        if label == "more-sft":
            more = references(SupportDesk()) if bench.name == "desk" else bench.examples
            bench.train(label, "sft", minutes, examples=more, settings={"epochs": 1000})
        elif label not in ("warm", "warm+vote", "library"):
            # Of the four methods, only SRL is given the right plans for the new traffic.
            method = label.partition(":")[0]
            experts = bench.references if method == "srl" else ()
            bench.train(label, method, minutes, references=experts, settings=settings)
        bench.measure(label)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("environment", choices=WARM_RUNS)
    usual = "warm flow-grpo sdpo ttrl srl library more-sft"
    parser.add_argument("labels", nargs="*", default=usual.split())
    parser.add_argument("--home", type=Path, default=".bdi-methods")
    parser.add_argument("--minutes", type=float, default=6)
    parser.add_argument("--split", help='default: "fresh" on the desk, and "test" on HTDAG')
    parser.add_argument("--tasks", type=int, default=200)
    parser.add_argument("--settings", type=json.loads, default={}, help="as JSON")
    given = parser.parse_args()
    configure_process()
    split = given.split or ("fresh" if given.environment == "desk" else "test")
    bench = Bench(given.environment, given.home.absolute(), split, given.tasks)
    shaped = {"reward": "htdag"} if given.environment == "htdag" else {}
    run(bench, given.labels, given.minutes, {**shaped, **given.settings})

"""NesTools with distractor tools, before and after `bdi train auto`: tool, edge and argument F1."""

import argparse
import json
import random
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bdi_adapters import LocalPlanner
from bdi_adapters.manifest import Manifest
from bdi_adapters.registry import Registry
from bdi_plugin import Catalog, Limits, Plan, Run
from bdi_plugin.extend import Feedback
from bdi_plugin.plans.canonical import normalized
from bdi_plugin.plans.text_writer import write_value
from bdi_training import Task
from bdi_training.data.dataset import collect
from bdi_training.data.examples import prompt_format_for
from bdi_training.environments.runner import EpisodeRunner
from bdi_training.job import Job
from bdi_training.methods import auto
from bdi_training.reporter import configure_process
from benchmarks.harness import report
from tests.models import BASE

DISTRACTORS = 2


def with_distractors(path: Path) -> list[dict[str, Any]]:
    """Read a split, and add to each row some distractor tools from the split's other rows."""
    rows, rng = (
        [json.loads(line) for line in path.read_text("utf-8").splitlines()],
        random.Random(0),
    )
    pool = {tool["name"]: tool for row in rows for tool in row["tools"]}
    for row in rows:
        others = sorted(pool.keys() - {tool["name"] for tool in row["tools"]})
        tools = row["tools"] + [pool[name] for name in rng.sample(others, DISTRACTORS)]
        row["tools"] = rng.sample(tools, len(tools))
    return rows


def elements(plan: Plan) -> dict[str, Counter[Any]]:
    """Count a plan's tools, edges and arguments. A reference is named by its tool and field."""
    tools = {step.id: step.tool for step in plan.steps}
    named = [step.renamed(tools) for step in plan.steps]
    return {
        "tool": Counter(tools.values()),
        "edge": Counter((source, step.tool) for step in named for source in step.inputs),
        "argument": Counter(
            (s.tool, name, write_value(normalized(value)))
            for s in named
            for name, value in s.args.items()
        ),
    }


def measure(title: str, planner: LocalPlanner, rows: list[dict[str, Any]]) -> None:
    """Report the planner's F1 against the gold plans. A refused plan counts as empty."""
    runner = EpisodeRunner(planner, Limits(retries=0))
    with ThreadPoolExecutor(25) as pool:
        runs = list(pool.map(lambda r: runner.plan(Task(r["request"]), Catalog(r["tools"])), rows))
    pairs = [
        (elements(run.plan or Plan()), elements(Plan.parse(row["gold"])))
        for run, row in zip(runs, rows, strict=True)
    ]
    scores = {
        kind: 2
        * sum((ours[kind] & gold[kind]).total() for ours, gold in pairs)
        / sum(ours[kind].total() + gold[kind].total() for ours, gold in pairs)
        for kind in ("tool", "edge", "argument")
    }
    report(title, tasks=len(rows), refused=sum(run.plan is None for run in runs), **scores)


def train(rows: list[dict[str, Any]], minutes: float, folder: Path) -> None:
    right = {"status": "completed", "feedback": [Feedback(score=1)]}
    runs = [Run(request=r["request"], plan=r["gold"], tools=r["tools"], **right) for r in rows]
    examples = collect(runs).examples
    job = Job(
        base=BASE,
        revision=None,
        parent=None,
        examples=examples,
        style=prompt_format_for(examples),
        environment=None,
        minutes=minutes,
        seed=0,
        output=folder / "adapter",
        say=print,
        progress=lambda *_: None,
        traffic=runs,
        settings={"sft": {"batch": 2}},
    )
    trained = auto.train(job)
    Registry(folder / "registry").publish(job.output, Manifest(base=BASE, style=trained.style))
    report("training", method=trained.method, examples_seen=len(trained.runs))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds nestools/")
    parser.add_argument("--minutes", type=float, default=4)
    parser.add_argument("--tasks", type=int, default=40)
    given = parser.parse_args()
    configure_process()
    held_out = with_distractors(given.data / "nestools/dev.jsonl")[: given.tasks]
    with tempfile.TemporaryDirectory() as name:
        train(with_distractors(given.data / "nestools/train.jsonl"), given.minutes, Path(name))
        for title, version in (("after", "v0001"), ("before", None)):
            registry = Path(name, "registry")
            measure(
                title,
                LocalPlanner(BASE, registry=registry, adapter=version, max_tokens=200),
                held_out,
            )

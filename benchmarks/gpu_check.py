"""Trains, gates, hot-loads and decodes with every method, on a randomly initialised model.

It checks that each path runs on this machine's device, in bfloat16 on a GPU, and it times them
beside stock TRL and `generate`. A random model shows nothing about how well a method learns.
"""

import argparse
import json
import logging
import random
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from bdi_adapters import LocalPlanner
from bdi_adapters.backend import Request, Weights
from bdi_adapters.decoding.engine import Engine
from bdi_adapters.decoding.weights import default_device, load_merged, release_memory
from bdi_adapters.line_grammar import LineGrammar
from bdi_adapters.manifest import Manifest
from bdi_adapters.registry import Registry
from bdi_plugin import Catalog, Limits, Plan, Run, Store
from bdi_plugin.extend import read_declarations, read_runs
from bdi_training import Task
from bdi_training.environments.runner import EpisodeRunner
from bdi_training.pipeline.config import TrainConfig
from bdi_training.pipeline.run import run_training
from bdi_training.reporter import ProgressReporter, configure_process
from benchmarks import training
from benchmarks.harness import report, timed
from benchmarks.random_model import SIZES, random_model
from tests.conversations import florist
from tests.training.rooms import RIGHT, ROOMS, WRONG, Room

_TOKENS = 32


class Draughts:
    """Rooms that need heating or cooling at random, so that a policy's samples always disagree."""

    def tasks(self, split: str) -> list[Task]:
        rng = random.Random(split)
        return [
            Task(
                "The {}, {}, {} and {} are unpleasant".format(*rng.sample(ROOMS, 4)),
                reference=Plan.parse(rng.choice([RIGHT, WRONG])),
            )
            for _ in range(200 if split == "train" else 8)
        ]

    def start(self, task: Task) -> Room:
        room = Room()
        room.score = lambda _: float(room.done == [task.reference.steps[0].tool])
        return room


def require(holds: Any, claim: str) -> None:
    if not holds:
        raise SystemExit(f"The check failed: {claim}.")


def lora_of(registry: Registry, manifest: Manifest) -> torch.Tensor:
    """Return the adapter's second matrices, which are 0 before any training."""
    tensors = load_file(registry.fetch(manifest) / "adapter_model.safetensors")
    return torch.cat([tensors[name].flatten() for name in sorted(tensors) if "lora_B" in name])


def check_methods(base: str, scratch: Path, tiny: bool) -> Manifest:
    """Train each method on from the last, while one planner follows the promotions."""
    registry, world, planner = Registry(home=scratch), Draughts(), LocalPlanner(home=scratch)
    florist.write_logs(scratch / "logs.jsonl", range(30))
    tools, store = read_declarations(str(scratch / "tools.json")), Store(scratch)
    store._write(read_runs([str(scratch / "logs.jsonl")], tools, print))
    rate = {"learning_rate": 0.01} if tiny else {}
    online = {"steps": 2, "prompts": 4, "watched": 0, "max_tokens": 16, "rehearsed": 0}
    online["learning_rate"] = 1e-5  # So that each method leaves the next an undecided policy.
    trainings = [("sft", None, {"steps": 2 if tiny else 8})]
    trainings += [("sft", world, {"steps": 30, "batch": 4, **rate})]
    trainings += [(method, world, online) for method in ("srl", "sdpo", "ttrl", "flow-grpo")]
    for method, environment, settings in trainings:
        config = TrainConfig(
            method=method,
            base=base,
            minutes=1,
            environment=environment,
            gate_tasks=4 if environment else 1,
            settings=settings,
        )
        runs = Store(scratch / "empty") if environment else store
        ms, made = timed(lambda c=config, r=runs: run_training(c, r, registry, ProgressReporter()))
        weights = lora_of(registry, made)
        before = lora_of(registry, registry.manifest(made.parent)) if made.parent else 0 * weights
        require(weights.isfinite().all(), f"{method} keeps its weights finite")
        require(not weights.equal(before), f"{method} changes the weights")
        registry.promote(made.version, force=True)
        if environment:
            task = world.tasks("test")[0]
            run: Run = EpisodeRunner(planner, Limits(retries=0)).act(task, world.start(task))
            served = run.steps and run.adapter
        else:
            about = planner.invoke("A red rose, please.", max_tokens=8).response_metadata
            served = about["token_ids"] and about["adapter"]
        require(served == made.version, f"the planner hot-loads {method}'s adapter and plans")
        name = method if environment else f"{method} on transcripts"
        report(name, steps=made.settings["steps"], seconds=ms / 1000, gate=made.gate["passed"])
    return made


def check_decoding(weights: Weights) -> None:
    """Compare the decoder's log-probabilities and speed with those of transformers."""
    device, engine = default_device(), Engine(weights, drafts=False, cache_megabytes=0)
    model = load_merged(weights.base, weights.adapter, device)
    require(engine._model.ragged, "the decoder's fast path agrees with transformers")
    require(device == "cpu" or model.dtype == torch.bfloat16, "a GPU decodes in bfloat16")
    endless = LineGrammar("start: /[a-z ]+/ /[0-9]{9999}/")
    for count in (1, 1, 16):
        asked = [Request([], _TOKENS, 0, endless, None, f"{n:02}\n") for n in range(count)]
        prompts = torch.tensor([engine.tokens.prompt([], "00\n")] * count, device=device)
        exactly = {"min_new_tokens": _TOKENS, "max_new_tokens": _TOKENS, "do_sample": False}
        ours, made = timed(lambda a=asked: [one.result() for one in engine.complete_all(a)])
        theirs, _ = timed(lambda p=prompts, e=exactly: model.generate(p, **e).tolist())
        report(f"ms for {count} of {_TOKENS} tokens", ours=ours, generate=theirs)
    made = engine.complete(asked[0]._replace(max_tokens=4)).result()
    prompt, ids = engine.tokens.prompt([], asked[0].opening), made.token_ids
    logits = model(torch.tensor([prompt + ids[:-1]], device=device), logits_to_keep=len(ids)).logits
    expected = logits[0].float().log_softmax(1)[range(len(ids)), ids].sum()
    found = torch.tensor(made.confidence, dtype=torch.float64).log()
    require(abs(found - expected.item()) < 0.1 + 0.05 * -found, "its confidence is transformers'")


def compare_training(base: str, scratch: Path, minutes: float) -> None:
    catalog = Catalog(florist.Florist().tools)
    job = training.transcript_job(base, florist.conversations(60), catalog, minutes, scratch / "a")
    rates, gpu = {}, torch.cuda.is_available()
    for name, train in {
        "ours": lambda: training.ours(replace(job, settings={"batch": 2, "steps": 10**6})),
        "stock": lambda: training.stock(job, 1e-3, 2, gpu),
    }.items():
        seen, seconds = train()
        rates[name] = sum(len(sample.tokens) for sample in seen) / seconds
        release_memory()
    report("training tokens a second", **rates)


def check(size: str, scratch: Path) -> None:
    tiny = size == "tiny"
    if not (tiny or torch.cuda.is_available()):
        raise SystemExit("torch finds no GPU. On a CPU, give --size tiny.")
    report("device", name=torch.cuda.get_device_name() if torch.cuda.is_available() else "cpu")
    texts = [
        *(json.dumps(florist.logged(seed)) for seed in range(20)),
        *[RIGHT, WRONG, *ROOMS] * 20,
    ]
    base = random_model(scratch / "model", size, texts)
    last = check_methods(base, scratch, tiny)
    check_decoding(Weights(base, None, Registry(home=scratch).fetch(last)))
    compare_training(base, scratch, 0.01 if tiny else 0.4)
    print("Every check passed.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", choices=SIZES, default="1.5B")
    configure_process()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as temporary:
        check(parser.parse_args().size, Path(temporary))

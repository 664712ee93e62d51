"""Times the local planner against `transformers.generate`, on whole plans."""

from functools import partial
from typing import Any

import torch

from bdi_adapters.backend import Request
from bdi_adapters.decoding.engine import Engine
from bdi_adapters.decoding.weights import load_merged
from bdi_adapters.grammar import GrammarState
from bdi_adapters.prompt_format import PromptFormat
from bdi_plugin import Plan
from benchmarks.harness import report, timed
from benchmarks.serving import CATALOG, DESK, demo_adapter

PLANS, MOST_TOKENS = 24, 200


def request(text: str, temperature: float = 0.0) -> Request:
    chat = PromptFormat().prompt({}, [{"role": "user", "content": text}])
    return Request(chat, MOST_TOKENS, temperature, GrammarState(CATALOG))


def through(backend: Any, requests: list[Request]) -> list[str]:
    return [future.result().text for future in [backend.complete(one) for one in requests]]


def generate(model: Any, tokens: Any, requests: list[Request]) -> list[str]:
    prompts = {"input_ids": [tokens.prompt(one.chat) for one in requests]}
    given = tokens.tokenizer.pad(prompts, padding_side="left", return_tensors="pt")
    sampling = {"do_sample": True, "top_k": 0} if requests[0].temperature else {"do_sample": False}
    with torch.inference_mode():
        made = model.generate(**given, max_new_tokens=MOST_TOKENS, **sampling)
    return [tokens.text(row) for row in made[:, given["input_ids"].shape[1] :].tolist()]


def measure() -> None:
    _, weights = demo_adapter()
    engine, tasks = Engine(weights), [t for t in DESK.tasks("test") if not t.history][:PLANS]
    ways = {
        "local": partial(through, engine),
        "no_drafts": partial(through, Engine(weights, drafts=False)),
        "generate": partial(
            generate, load_merged(weights.base, weights.adapter, "cpu"), engine.tokens
        ),
    }
    # Warm up on other requests, whose plans supply the drafts for speculative decoding.
    through(engine, [request(task.request) for task in DESK.tasks("dev")])
    for way in ways.values():
        way([request("Hello")])
    made = [
        {n: timed(partial(way, [request(t.request)])) for n, way in ways.items()} for t in tasks
    ]
    took = {name: sum(one[name][0] for one in made) / PLANS for name in ways}
    report("ms a plan", **took)
    report("against local", **{name: ms / took["local"] for name, ms in took.items()})
    report(
        f"same text as local, of {PLANS}",
        **{n: sum(m[n][1] == m["local"][1] for m in made) for n in ways},
    )
    right = sum(
        Plan.parse(one["local"][1][0]).canonical() == task.reference.canonical()
        for one, task in zip(made, tasks, strict=True)
    )
    report("the reference plan", local=right)
    batch = {"local": 0.0, "generate": 0.0}
    for start in (0, 4):
        group = [request(task.request, 1.0) for task in tasks[start : start + 4] for _ in range(8)]
        batch = {name: ms + timed(partial(ways[name], group))[0] / 2 for name, ms in batch.items()}
    report("ms for 8 samples of 4 prompts", **batch, ratio=batch["generate"] / batch["local"])


if __name__ == "__main__":
    measure()

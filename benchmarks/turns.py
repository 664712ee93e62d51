"""Times a conversation's follow-up turns on our back ends, `llama-server` and `generate`.

All run the same adapter merged into the base model. `llama-server` must be on the PATH, and
built for this processor.
"""

import argparse
import tempfile
from functools import partial
from itertools import islice
from statistics import fmean, median
from typing import Any

import torch
from transformers.utils.logging import disable_progress_bar

from bdi_adapters.backend import Request, Weights
from bdi_adapters.decoding.engine import Engine, Int8Engine
from bdi_adapters.decoding.weights import load_merged
from bdi_adapters.servers.gbnf import as_gbnf
from bdi_adapters.servers.llama_cpp import Server
from benchmarks.harness import report, timed
from benchmarks.lines import line_options, logged_turns

_N_GRAMS = "--spec-type ngram-simple --spec-ngram-simple-size-n 2 --spec-ngram-simple-size-m 4"


def local(engine: Engine, request: Request) -> str:
    return engine.complete(request).result().text


def bare_server(server: Server, request: Request) -> str:
    """Call the server without asking for logprobs, which the cascade needs but which slow it."""
    body = {
        "prompt": server.tokens.prompt([], request.opening),
        "n_predict": request.max_tokens,
        "temperature": 0,
        "samplers": ["top_k"],
        "top_k": 1,
        "grammar": as_gbnf(request.language.lark()),
        "stop": ["\n"],
        "cache_prompt": True,
    }
    return server._post(body)["content"]


@torch.inference_mode()
def generate(model: Any, tokens: Any, request: Request) -> str:
    prompt = torch.tensor([tokens.prompt([], request.opening)])
    ends = {"eos_token_id": sorted(tokens.line_ends), "max_new_tokens": request.max_tokens}
    return tokens.text(
        model.generate(prompt, do_sample=False, **ends)[0, prompt.shape[1] :].tolist()
    )


def measure(given: argparse.Namespace, merged: str) -> None:
    manifest = given.registry.manifest(given.adapter)
    weights = Weights(manifest.base, manifest.revision, given.registry.fetch(manifest))
    engine, model = Engine(weights), load_merged(weights.base, weights.adapter, "cpu")
    model.save_pretrained(merged)
    engine.tokens.tokenizer.save_pretrained(merged)
    one_slot = ["--parallel", "1", "--threads", str(torch.get_num_threads()), "--flash-attn", "off"]
    ways = {
        "local": partial(local, engine),
        "int8": partial(local, rounded := Int8Engine(weights)),
        "llama_server": partial(bare_server, Server(Weights(merged), arguments=one_slot)),
        "llama_server_drafting": partial(
            bare_server, Server(Weights(merged), arguments=[*one_slot, *_N_GRAMS.split()])
        ),
        "generate": partial(generate, model, engine.tokens),
    }
    conversations = logged_turns(given.folder, "dev", manifest)
    # The local back end drafts from its past lines, so it first serves other conversations.
    for turns in islice(conversations, given.warm):
        for turn in turns:
            for line in [*engine.complete_all(turn), *rounded.complete_all(turn)]:
                line.result()
    made = []
    for turns in islice((one for one in conversations if len(one) > 1), given.conversations):
        for at, turn in enumerate(turns):
            took = {
                name: timed(lambda way=way, turn=turn: [way(line).strip() for line in turn])
                for name, way in ways.items()
                if at or name != "generate"
            }
            made += [took] * bool(at)
    means = {name: fmean(turn[name][0] for turn in made) for name in ways}
    report(f"mean ms of {len(made)} follow-up turns", **means)
    report("median ms", **{name: median(turn[name][0] for turn in made) for name in ways})
    for ours in ("local", "int8"):
        report(f"{ours}'s share of the time", **{n: means[ours] / ms for n, ms in means.items()})
    report("same lines", **{n: sum(turn[n][1] == turn["local"][1] for turn in made) for n in ways})


if __name__ == "__main__":
    parser = line_options()
    parser.add_argument("--warm", type=int, default=60, help="conversations to warm up on")
    parser.add_argument("--conversations", type=int, default=40)
    disable_progress_bar()
    with tempfile.TemporaryDirectory() as temporary:
        measure(parser.parse_args(), temporary)

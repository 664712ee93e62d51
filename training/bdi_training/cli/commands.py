"""`bdi demo`, `bdi train` and `bdi eval`."""

import json
import time
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from bdi_adapters.commands import CanaryShare, described
from bdi_adapters.extras import require
from bdi_plugin.extend import (
    DEFAULT_AGENT,
    AgentOption,
    BDIError,
    HomeOption,
    JsonOption,
    NamespaceOption,
    RegistryOption,
    StoreOption,
    open_store,
    print_json,
    print_table,
)

if TYPE_CHECKING:
    from bdi_adapters.registry import Registry
    from bdi_plugin import Store
    from bdi_training.job import Trainer
    from bdi_training.pipeline.config import TrainConfig

Promote = Annotated[bool, typer.Option("--promote", help="Go live if the gate passes.")]
MinSuccess = Annotated[
    float, typer.Option(min=0, max=1, help="The lowest success rate that the gate accepts.")
]
Format = Annotated[
    Literal["transcript", "plan"] | None,
    typer.Option(help="What the adapter reads. Default: transcripts, where that is possible."),
]
Base = Annotated[str, typer.Option(help="A Hugging Face model's name, or a folder.")]
Minutes = Annotated[
    float, typer.Option(min=0.001, help="The most time to train for; the gate adds a few more.")
]
Env = Annotated[str | None, typer.Option(help="A sandbox, as MODULE:NAME or a plugin's name.")]
AllNamespaces = Annotated[
    bool, typer.Option("--all-namespaces", help="Use the runs of every namespace together.")
]
Unscored = Annotated[
    bool, typer.Option("--unscored", help="Also use unscored runs that had no error.")
]
GateTasks = Annotated[
    int | None,
    typer.Option(
        min=1, help="Limit the gate's held-out set. Default: 400 conversations, or 200 tasks."
    ),
]
WrongWrites = Annotated[
    float, typer.Option(min=0, max=1, help="The share of writing turns that may be wrong.")
]
HostOnly = Annotated[
    list[str] | None, typer.Option(metavar="TOOL", help="Leave this tool to the host.")
]
Changes = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A method's setting.")
]


def demo(
    teacher: Annotated[
        str | None, typer.Option(help="A LangChain model to log, as provider:name.")
    ] = None,
    base: Base = "HuggingFaceTB/SmolLM2-135M-Instruct",
    minutes: Minutes = 5.75,
    runs: Annotated[int, typer.Option(min=1, help="How many runs to log.")] = 700,
    tasks: Annotated[
        int, typer.Option(min=1, help="How many unseen requests to measure on.")
    ] = 120,
    prompt_format: Annotated[
        Literal["transcript", "plan"],
        typer.Option(help="Train on conversations' transcripts, or on single requests' plans."),
    ] = "transcript",
    home: Annotated[str | None, typer.Option(help="An empty folder. Default: .bdi-demo")] = None,
    as_json: JsonOption = False,
) -> None:
    """Run the whole loop on a support desk's conversations. Example: bdi demo"""
    require("train", "bdi demo")
    from bdi_training.demo.demo import Demo

    tour = Demo(base, teacher, home, prompt_format, stderr=as_json)
    figures = tour.run(runs=runs, minutes=minutes, tasks=tasks)
    if as_json:
        print_json(figures)
    raise typer.Exit(0 if figures["gate"]["passed"] else 1)


def train(
    method: Annotated[
        str, typer.Argument(help="auto, sft, srl, sdpo, ttrl, flow-grpo, or a plugin's method.")
    ],
    base: Base,
    minutes: Minutes = 10,
    env: Env = None,
    promote: Promote = False,
    canary: CanaryShare = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Start from the base model, not the live adapter.")
    ] = False,
    namespace: NamespaceOption = None,
    all_namespaces: AllNamespaces = False,
    unscored: Unscored = False,
    min_success: MinSuccess = 0.0,
    gate_tasks: GateTasks = None,
    wrong_writes: WrongWrites = 0.02,
    host_only: HostOnly = None,
    prompt_format: Format = None,
    seed: Annotated[
        int, typer.Option(min=0, max=2**32 - 1, help="Seeds the weights, data order and sampling.")
    ] = 0,
    changes: Changes = None,
    wandb: Annotated[bool, typer.Option("--wandb", help="Also send the curves to W&B.")] = False,
    vllm: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="Sample on this vLLM server.")
    ] = None,
    agent: AgentOption = DEFAULT_AGENT,
    home: HomeOption = None,
    store: StoreOption = None,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train an adapter on the logs, and gate it. Exit 1 if the gate refuses.

    After a kill, the same command resumes from its last checkpoint.

    Example: bdi train auto --base HuggingFaceTB/SmolLM2-135M-Instruct --promote
    """
    began = time.monotonic()
    require("train", "bdi train")
    if wandb and not find_spec("wandb"):
        raise BDIError("--wandb needs its package; run: pip install wandb")
    settings = parse_settings(changes or [], "--set", "group=4")
    from bdi_adapters.registry import Registry
    from bdi_training.environments.loading import load_environment
    from bdi_training.pipeline.config import TrainConfig
    from bdi_training.reporter import configure_process

    config = TrainConfig(
        method=method,
        base=base,
        minutes=minutes,
        environment=load_environment(env) if env else None,
        promote=promote,
        canary=canary,
        fresh=fresh,
        namespace=namespace,
        all_namespaces=all_namespaces,
        unscored=unscored,
        min_success=min_success,
        gate_tasks=gate_tasks,
        wrong_writes=wrong_writes,
        host_only=host_only or (),
        prompt_format=prompt_format,
        began=began,
        seed=seed,
        settings=settings,
        wandb=wandb,
        vllm=vllm or (),
    )
    configure_process()
    opened = Registry(registry, home, agent)
    runs = open_store(store, home, agent, create=env is not None)
    run_and_report(config, runs, opened, None, as_json)


def run_and_report(
    config: "TrainConfig",
    store: "Store",
    registry: "Registry",
    trainer: "Trainer | None",
    as_json: bool,
) -> None:
    """Run a training, say what the user can do next, and exit with the gate's verdict."""
    from bdi_training.pipeline.run import run_training
    from bdi_training.reporter import ProgressReporter

    reporter = ProgressReporter(stderr=as_json)
    if (manifest := run_training(config, store, registry, reporter, trainer)) is None:
        return
    if not (passed := bool(manifest.gate and manifest.gate["passed"])):
        remedy = " More --minutes, or more right runs, may pass." * (trainer is None)
        reporter.say(f"What is live stays.{remedy}")
    elif not (config.promote or config.canary):
        reporter.say(f"To make it live: bdi adapters promote {manifest.version}")
    if as_json:
        print_json(described(registry, manifest))
    raise typer.Exit(0 if passed else 1)


def parse_settings(changes: list[str], flag: str, example: str) -> dict[str, Any]:
    """Parse NAME=VALUE options. A dotted name nests, and a value that is not JSON stays text."""
    settings: dict[str, Any] = {}
    for change in changes:
        name, equals, text = change.partition("=")
        *outer, last = name.split(".")
        place = settings
        for key in outer:
            place = place.setdefault(key, {}) if isinstance(place, dict) else place
        if not (equals and last and isinstance(place, dict)):
            raise BDIError(f"cannot read {flag} {change}; write it like {flag} {example}")
        try:
            place[last] = json.loads(text)
        except ValueError:
            place[last] = text
    return settings


def evaluate(
    planners: Annotated[
        list[str] | None,
        typer.Argument(
            help='Adapters, "live", "base", PROVIDER:MODEL, or MODULE:NAME of a chat model. '
            "Add +library for recall, or +vote8 for a local vote. The default is live, "
            "or base if no adapter is live."
        ),
    ] = None,
    base: Annotated[
        str | None, typer.Option(help="The base model, if no adapter names it.")
    ] = None,
    env: Env = None,
    logs: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE", help="Replay these conversations, as `bdi import` reads them."
        ),
    ] = None,
    tools: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="The tool schemas for --logs. Default: as in training."),
    ] = None,
    split: Annotated[str, typer.Option(help="The environment's split.")] = "test",
    tasks: Annotated[
        int | None,
        typer.Option(
            min=1, help="Limit the evaluation set. Default: 200 tasks, or all conversations."
        ),
    ] = None,
    at_once: Annotated[int, typer.Option(min=1, max=256, help="How many tasks run at once.")] = 64,
    html: Annotated[Path | None, typer.Option(help="Also write the comparison here.")] = None,
    namespace: NamespaceOption = None,
    all_namespaces: AllNamespaces = False,
    unscored: Unscored = False,
    agent: AgentOption = DEFAULT_AGENT,
    home: HomeOption = None,
    store: StoreOption = None,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare planners on logged conversations, an environment, or the store's held-out runs.

    Example: bdi eval live --logs last-week.jsonl
    """
    require("train", "bdi eval")
    from bdi_adapters.registry import Registry
    from bdi_plugin import Library
    from bdi_training.environments.loading import load_environment
    from bdi_training.evaluation import comparison
    from bdi_training.evaluation.heldout import HeldOut, Selection, from_store
    from bdi_training.evaluation.planners import named_planners
    from bdi_training.reporter import ProgressReporter, configure_process

    if html and not html.absolute().parent.is_dir():
        raise BDIError(f"cannot write {html}: its folder does not exist")
    opened, reporter = Registry(registry, home, agent), ProgressReporter()
    entered = named_planners(planners or [opened.live() or "base"], base, opened)
    recalls = any(one.recalls for one in entered)
    if recalls and not env:
        raise BDIError("+library needs --env: the library holds the very runs that are held out")
    if (logs and (env or html)) or (tools and not logs):
        raise BDIError("--logs cannot be used with --env or --html, and --tools needs --logs")
    library = Library(open_store(store, home, agent)) if recalls else None
    configure_process()
    if logs:
        from bdi_training.evaluation import report

        figures = report.evaluate_logs(entered, logs, tools, tasks, at_once, reporter)
        print_json(figures) if as_json else report.print_figures(figures)
        return
    if env:
        held_out = HeldOut.of_environment(load_environment(env), split, tasks)
    else:
        chosen = Selection(
            namespace=namespace, all_namespaces=all_namespaces, unscored=unscored, gate_tasks=tasks
        )
        staged = any(one.manifest and one.manifest.transcript for one in entered)
        held_out = from_store(
            chosen, open_store(store, home, agent), opened, reporter, replayed=staged
        )
    trials, seconds = {}, {}
    for one in entered:
        planner, began = one.load(), time.monotonic()
        made = held_out.trials(planner, library if one.recalls else None, at_once)
        trials[one.name] = reporter.gather(one.name, made, len(held_out))
        seconds[one.name] = time.monotonic() - began
    results = comparison.compare(trials, seconds)
    if html:
        html.write_text(comparison.as_html(results, env or "held-out runs"), "utf-8")
    if as_json:
        print_json(results)
    else:
        print_table(comparison.COLUMNS, comparison.rows(results))

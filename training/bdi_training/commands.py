"""`bdi demo`, `bdi train` and `bdi eval`."""

from typing import Annotated

import typer

from bdi_adapters.commands import CanaryShare, described
from bdi_adapters.extras import require
from bdi_plugin.cli.options import Home, Json, Namespace, RegistryUrl, StoreUrl, open_store
from bdi_plugin.cli.output import print_json, print_table
from bdi_plugin.errors import BDIError

Base = Annotated[str, typer.Option(help="A Hugging Face model's name, or a folder.")]
Minutes = Annotated[
    float, typer.Option(min=0.001, help="The most time to train for; the gate is extra.")
]
Env = Annotated[str | None, typer.Option(help="A sandbox, as MODULE:NAME or a plugin's name.")]
AllNamespaces = Annotated[
    bool, typer.Option("--all-namespaces", help="Use every tenant's runs together.")
]
Unscored = Annotated[
    bool, typer.Option("--unscored", help="Also use unscored runs that had no error.")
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
    home: Annotated[str | None, typer.Option(help="An empty folder. Default: .bdi-demo")] = None,
    as_json: Json = False,
) -> None:
    """Run the whole loop on the built-in environment. Example: bdi demo"""
    require("train", "bdi demo")
    from bdi_training.demo.tour import Tour

    figures = Tour(base, teacher, home, stderr=as_json).run(runs=runs, minutes=minutes, tasks=tasks)
    if as_json:
        print_json(figures)
    raise typer.Exit(0 if figures["gate"]["passed"] else 1)


def train(
    method: Annotated[str, typer.Argument(help="auto, sft, or a plugin's method.")],
    base: Base,
    minutes: Minutes = 10,
    env: Env = None,
    promote: Annotated[bool, typer.Option("--promote", help="Go live if the gate passes.")] = False,
    canary: CanaryShare = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Do not go on from the live adapter.")
    ] = False,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    unscored: Unscored = False,
    min_success: Annotated[float, typer.Option(min=0, max=1, help="The gate refuses less.")] = 0.0,
    gate_tasks: Annotated[int, typer.Option(min=1, help="The most tasks for the gate.")] = 200,
    seed: int = 0,
    home: Home = None,
    store: StoreUrl = None,
    registry: RegistryUrl = None,
    as_json: Json = False,
) -> None:
    """Train an adapter on the logs, and gate it. Exit 1 if the gate refuses.

    Example: bdi train auto --base HuggingFaceTB/SmolLM2-135M-Instruct --promote
    """
    require("train", "bdi train")
    from bdi_adapters.registry import Registry
    from bdi_training.environments.loading import load_environment
    from bdi_training.pipeline import Order, run_training
    from bdi_training.screen import Screen, take_over_process

    order = Order(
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
        seed=seed,
    )
    take_over_process()
    opened = Registry(registry, home)
    manifest = run_training(order, open_store(store, home), opened, Screen(stderr=as_json))
    if as_json:
        print_json(described(opened, manifest))
    raise typer.Exit(0 if manifest.gate and manifest.gate["passed"] else 1)


def evaluate(
    versions: Annotated[
        list[str] | None, typer.Argument(help='Adapters, or "base". Default: the live one.')
    ] = None,
    base: Annotated[str | None, typer.Option(help="The model, if no adapter names it.")] = None,
    env: Env = None,
    split: Annotated[str, typer.Option(help="The environment's split.")] = "test",
    tasks: Annotated[int, typer.Option(min=1, help="The most tasks to use.")] = 200,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    unscored: Unscored = False,
    home: Home = None,
    store: StoreUrl = None,
    registry: RegistryUrl = None,
    as_json: Json = False,
) -> None:
    """Measure adapters on the same held-out tasks. Example: bdi eval base v0001 --env my:Sandbox"""
    require("train", "bdi eval")
    from bdi_adapters.planner import LocalPlanner
    from bdi_adapters.registry import Registry
    from bdi_training.environments.loading import load_environment
    from bdi_training.gate import rate
    from bdi_training.heldout import HeldOut
    from bdi_training.pipeline import Order, prepare
    from bdi_training.screen import Screen, take_over_process

    opened, screen = Registry(registry, home), Screen()
    names = versions or [opened.live() or "base"]
    bases = {
        name: opened.manifest(name).base
        for name in [*names, opened.live()]
        if name and name != "base"
    }
    if not (base := base or next(iter(bases.values()), None)):
        raise BDIError("no adapter is live; name one, or give --base")
    take_over_process()
    if env:
        held_out = HeldOut.of_environment(load_environment(env), split, tasks)
    else:
        chosen = {"namespace": namespace, "all_namespaces": all_namespaces, "unscored": unscored}
        order = Order(method="", base=base, minutes=0, gate_tasks=tasks, **chosen)  # type: ignore[arg-type]
        held_out = prepare(order, open_store(store, home), opened, screen)[1]
    results = {}
    for name in names:
        planner = LocalPlanner(
            bases.get(name, base),
            registry=opened.location,
            home=home,
            adapter=None if name == "base" else name,
        )
        trials = screen.gather(name, held_out.trials(planner), len(held_out))
        categories = sorted({trial.category for trial in trials} - {""})
        results[name] = {
            **rate(trials),
            "categories": {c: rate([t for t in trials if t.category == c]) for c in categories},
        }
    if as_json:
        print_json(results)
        return
    print_table(
        ("planner", "category", "tasks", "success", "95% interval"),
        [
            (
                name,
                category,
                one["tasks"],
                f"{one['success']:.0%}",
                f"{one['low']:.0%} to {one['high']:.0%}",
            )
            for name, result in results.items()
            for category, one in {"all": result, **result["categories"]}.items()
        ],
    )

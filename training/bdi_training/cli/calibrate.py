"""`bdi calibrate`."""

from typing import Annotated

import typer

from bdi_adapters.extras import require
from bdi_plugin.extend import (
    DEFAULT_AGENT,
    AgentOption,
    BDIError,
    HomeOption,
    NamespaceOption,
    RegistryOption,
    StoreOption,
    open_store,
)
from bdi_training.cli.commands import AllNamespaces, Env, Unscored, parse_settings


def calibrate(
    version: Annotated[str, typer.Argument(help='An adapter, or "live".')],
    backend: Annotated[str, typer.Option(help="int8, vllm, llama.cpp, local, or a plugin's.")],
    options: Annotated[
        list[str] | None,
        typer.Option("--option", metavar="NAME=VALUE", help="An option of the back end."),
    ] = None,
    env: Env = None,
    tasks: Annotated[
        int | None,
        typer.Option(min=1, help="Limit the held-out set. Default: as for the gate."),
    ] = None,
    namespace: NamespaceOption = None,
    all_namespaces: AllNamespaces = False,
    unscored: Unscored = False,
    agent: AgentOption = DEFAULT_AGENT,
    home: HomeOption = None,
    store: StoreOption = None,
    registry: RegistryOption = None,
) -> None:
    """Measure the cascade's thresholds on the back end that will serve an adapter.

    Example: bdi calibrate v0002 --backend vllm --option urls=http://10.0.0.1:8000
    """
    require("train", "bdi calibrate")
    given = parse_settings(options or [], "--option", "timeout=30")
    from bdi_adapters.planner import LocalPlanner
    from bdi_adapters.registry import Registry
    from bdi_training.environments.loading import load_environment
    from bdi_training.evaluation.heldout import HeldOut, Selection, from_store
    from bdi_training.evaluation.recalibration import recalibration
    from bdi_training.evaluation.replay import AT_ONCE
    from bdi_training.reporter import ProgressReporter, configure_process

    if backend == "remote":
        raise BDIError("give the back end that `bdi serve` runs, which is local or int8")
    opened, reporter = Registry(registry, home, agent), ProgressReporter()
    if not (named := opened.live() if version == "live" else version):
        raise BDIError("no adapter is live; name a version")
    manifest = opened.manifest(named)
    if env and manifest.transcript:
        raise BDIError(f"{named} reads transcripts, so it is calibrated on logs and not on --env")
    configure_process()
    planner = LocalPlanner(
        adapter=named, registry=opened.location, home=opened.home, backend=backend, options=given
    )
    if env:
        held_out = HeldOut.of_environment(load_environment(env), "dev", tasks)
    else:
        chosen = Selection(
            namespace=namespace,
            all_namespaces=all_namespaces,
            unscored=unscored,
            gate_tasks=tasks,
            unseen_by=named,
        )
        runs, staged = open_store(store, home, agent), bool(manifest.transcript)
        held_out = from_store(chosen, runs, opened, reporter, replayed=staged)
    trials = reporter.gather(named, held_out.trials(planner, None, AT_ONCE), len(held_out))
    if silence := next((trial.silence for trial in trials if trial.silence), None):
        raise BDIError(f"the back end failed on some tasks, so nothing is saved: {silence}")
    record, sentences = recalibration(manifest, trials)
    opened.recalibrate(named, backend, record)
    for sentence in [*sentences, f"On {backend}, {named} has these thresholds from its next load."]:
        reporter.say(sentence)

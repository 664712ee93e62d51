"""`bdi adapters add`."""

from pathlib import Path
from typing import Annotated

import typer

from bdi_adapters.commands import CanaryShare, adapters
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
)
from bdi_training.cli import commands

_GATE_SECONDS = 300


@adapters.command()
def add(
    folder: Annotated[Path, typer.Argument(help="A PEFT adapter's folder.")],
    base: Annotated[
        str | None, typer.Option(help="Its base model. Default: the one that the folder names.")
    ] = None,
    env: commands.Env = None,
    promote: commands.Promote = False,
    canary: CanaryShare = None,
    prompt_format: commands.Format = None,
    namespace: NamespaceOption = None,
    all_namespaces: commands.AllNamespaces = False,
    unscored: commands.Unscored = False,
    min_success: commands.MinSuccess = 0.0,
    gate_tasks: commands.GateTasks = None,
    wrong_writes: commands.WrongWrites = 0.02,
    agent: AgentOption = DEFAULT_AGENT,
    home: HomeOption = None,
    store: StoreOption = None,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Gate and calibrate an adapter that was trained elsewhere. Exit 1 if the gate refuses.

    Example: bdi adapters add my-adapter --promote
    """
    require("train", "bdi adapters add")
    from bdi_adapters.registry import Registry
    from bdi_training.environments.loading import load_environment
    from bdi_training.evaluation.heldout import learned_by
    from bdi_training.pipeline.adding import ForeignAdapter
    from bdi_training.pipeline.config import TrainConfig
    from bdi_training.reporter import configure_process

    adapter = ForeignAdapter(folder)
    if not (base := base or adapter.base):
        raise BDIError(f"{folder} does not name its base model; give --base")
    if known := adapter.manifest:
        if prompt_format not in (None, own := "transcript" if known.transcript else "plan"):
            raise BDIError(f"the manifest in {folder} gives the prompt format as `{own}`")
        prompt_format = "transcript" if known.transcript else "plan"
    saved = Registry(registry, home, agent)
    inherited = learned_by(saved, known.parent) if known and known.parent else set()
    config = TrainConfig(
        method="added",
        base=base,
        minutes=0,
        fresh=True,
        environment=load_environment(env) if env else None,
        promote=promote,
        canary=canary,
        prompt_format=prompt_format,
        namespace=namespace,
        all_namespaces=all_namespaces,
        unscored=unscored,
        min_success=min_success,
        gate_tasks=gate_tasks,
        wrong_writes=wrong_writes,
        trained_on=frozenset(inherited.union(known.runs if known else ())),
        gate_seconds=_GATE_SECONDS,
    )
    configure_process()
    runs = open_store(store, home, agent, create=env is not None)
    commands.run_and_report(config, runs, saved, adapter, as_json)

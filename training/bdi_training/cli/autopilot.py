"""`bdi autopilot`."""

import signal
import sys
import time
from typing import TYPE_CHECKING, Annotated

import typer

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
    format_time,
    open_store,
    print_json,
    print_text,
)
from bdi_training.cli.commands import (
    AllNamespaces,
    Base,
    Changes,
    GateTasks,
    HostOnly,
    Minutes,
    WrongWrites,
    parse_settings,
)

if TYPE_CHECKING:
    from bdi_adapters.decisions import Decision
    from bdi_training.autopilot.pilot import Autopilot

_IDLE_FOR_EACH_BUSY_SECOND = 9
# Nobody is waiting, and each further turn that the gate replays lets the adapter write more often.
_GATE_SECONDS = 240


def autopilot(
    base: Base,
    minutes: Minutes = 10,
    once: Annotated[
        bool, typer.Option("--once", help="Do what there is to do now, and then exit.")
    ] = False,
    every: Annotated[
        float, typer.Option(min=0.1, max=86_400, help="The seconds between looks at the store.")
    ] = 30,
    least_new: Annotated[
        int, typer.Option(min=1, help="The fewest new turns that are worth a training.")
    ] = 50,
    canary: Annotated[
        float,
        typer.Option(min=0, max=0.9, help="A canary's share of threads. 0 promotes at once."),
    ] = 0.25,
    spot_checks: Annotated[
        float, typer.Option(min=0, max=1, help="The share of turns that always go to the host.")
    ] = 0.05,
    wrong_writes: WrongWrites = 0.02,
    host_only: HostOnly = None,
    gate_tasks: GateTasks = None,
    changes: Changes = None,
    namespace: NamespaceOption = None,
    all_namespaces: AllNamespaces = False,
    agent: AgentOption = DEFAULT_AGENT,
    home: HomeOption = None,
    store: StoreOption = None,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Watch the store, and train, gate and roll out adapters as it grows.

    Example: bdi autopilot --base HuggingFaceTB/SmolLM2-135M-Instruct
    """
    require("train", "bdi autopilot")
    settings = parse_settings(changes or [], "--set", "sft.epochs=3")
    from bdi_adapters.registry import Registry
    from bdi_training.autopilot.pilot import Autopilot
    from bdi_training.pipeline.config import TrainConfig
    from bdi_training.reporter import ProgressReporter, configure_process

    config = TrainConfig(
        method="auto",
        base=base,
        minutes=minutes,
        unscored=True,
        prompt_format="transcript",
        namespace=namespace,
        all_namespaces=all_namespaces,
        wrong_writes=wrong_writes,
        host_only=host_only or (),
        gate_tasks=gate_tasks,
        gate_seconds=_GATE_SECONDS,
        settings=settings,
    )
    configure_process()
    # It may start before the agent does, in a home that is still empty.
    runs, adapters = open_store(store, home, agent, create=True), Registry(registry, home, agent)
    pilot = Autopilot(config, runs, adapters, ProgressReporter(), least_new, canary, spot_checks)
    if not once:
        _keep_watching(pilot, every, as_json)
    made = [_told(decision, as_json=False, quiet=as_json) for decision in pilot.round(retry=True)]
    if as_json:
        print_json([decision.model_dump(mode="json") for decision in made])
    elif not made:
        print_text("There is nothing to do.")
    if made and made[-1].action == "fail":
        raise BDIError(f"the training failed: {made[-1].reason}")


def _keep_watching(pilot: "Autopilot", every: float, as_json: bool) -> None:
    from bdi_plugin.extend import StoreError

    # As a container's first process, it would otherwise ignore SIGTERM. Stopping is always safe.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    pilot.reporter.say(f"Watching for new runs every {every:g} s.")
    first = True
    while True:
        began, made = time.monotonic(), []
        try:
            made = [_told(decision, as_json=as_json) for decision in pilot.round(retry=first)]
        except Exception as error:
            if first and isinstance(error, BDIError) and not isinstance(error, StoreError):
                raise
            pilot.reporter.say(f"This round failed, and the next will try again: {error}")
        first, reading = False, 0 if made else time.monotonic() - began
        time.sleep(max(every, _IDLE_FOR_EACH_BUSY_SECOND * reading))


def _told(decision: "Decision", *, as_json: bool, quiet: bool = False) -> "Decision":
    line = f"{format_time(decision.created)}  {decision}"
    print_text(decision.model_dump_json() if as_json else line, error=quiet)
    sys.stdout.flush()
    return decision

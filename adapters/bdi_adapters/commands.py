"""The commands `bdi adapters` and `bdi forget`, which names the adapters trained on its runs."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from itertools import dropwhile, takewhile
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bdi_plugin.extend import (
    DEFAULT_AGENT,
    AgentOption,
    AnyAgentOption,
    BDIError,
    HomeOption,
    JsonOption,
    RegistryOption,
    StoreOption,
    agent_name,
    format_time,
    open_store,
    parse_age,
    print_json,
    print_table,
    print_text,
)

if TYPE_CHECKING:
    from bdi_adapters.manifest import Manifest, RolloutState
    from bdi_adapters.registry import Registry
    from bdi_plugin import Run, Store

CanaryShare = Annotated[
    float | None,
    typer.Option(metavar="SHARE", help="Only on this share of threads, until feedback settles it."),
]

adapters = typer.Typer(help="List, add, promote and roll back adapters.", no_args_is_help=True)


@adapters.command("list")
def list_adapters(
    agent: AgentOption = DEFAULT_AGENT,
    home: HomeOption = None,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show every version and its gate result. Example: bdi adapters list"""
    from bdi_adapters.registry import Registry

    opened = Registry(registry, home, agent)
    rollout, manifests = opened.rollout(), opened.manifests()
    if as_json:
        print_json([described(opened, manifest) for manifest in manifests])
    elif not manifests:
        print_text("There are no adapters yet. Train one: bdi train auto --base MODEL")
    else:
        roles = {rollout.live: " (live)", rollout.canary and rollout.canary.version: " (canary)"}
        print_table(
            ("version", "made", "method", "parent", "runs", "gate"),
            [
                (
                    m.version + roles.get(m.version, ""),
                    format_time(m.created),
                    m.method,
                    m.parent,
                    len(m.runs),
                    m.gate and m.gate["summary"],
                )
                for m in manifests
            ],
        )


@adapters.command()
def promote(
    version: str,
    force: Annotated[bool, typer.Option("--force", help="Even if the gate refused it.")] = False,
    canary: CanaryShare = None,
    agent: AgentOption = DEFAULT_AGENT,
    home: HomeOption = None,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a version live in every running agent. Example: bdi adapters promote v0002"""
    from bdi_adapters.registry import Registry

    _report(Registry(registry, home, agent).promote(version, force=force, share=canary), as_json)


@adapters.command()
def rollback(
    agent: AgentOption = DEFAULT_AGENT,
    home: HomeOption = None,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Withdraw the canary, or else undo the latest promotion. Example: bdi adapters rollback"""
    from bdi_adapters.registry import Registry

    _report(Registry(registry, home, agent).rollback(), as_json)


@adapters.command("canary")
def review_canary(
    agent: AgentOption = DEFAULT_AGENT,
    home: HomeOption = None,
    store: StoreOption = None,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Review the canary now, as running agents do by themselves. Example: bdi adapters canary"""
    from bdi_adapters.canary import review
    from bdi_adapters.registry import Registry

    opened = Registry(registry, home, agent)
    found = review(opened, open_store(store, home, agent))
    if found and found.keep is None and not as_json:
        print_text(f"Not settled yet: {found}.")
    _report(opened.rollout(), as_json, comparison=found and found._asdict())


def _report(rollout: "RolloutState", as_json: bool, **more: Any) -> None:
    if as_json:
        print_json(
            {"live": rollout.live, **rollout.model_dump(include={"canary", "reason"}), **more}
        )
        return
    print_text(f"{rollout.live} is live." if rollout.live else "No adapter is live.")
    if rollout.canary:
        print_text(
            f"{rollout.canary.version} is the canary, on {rollout.canary.share:.0%} of threads."
        )
    elif rollout.reason:
        print_text(f"The last change: {rollout.reason}.")


def described(registry: "Registry", manifest: "Manifest") -> dict[str, Any]:
    """Return a manifest's summary for JSON output."""
    return {
        **manifest.model_dump(mode="json", exclude={"calibration", "transcript"}),
        "prompt_format": "transcript" if manifest.transcript else "plan",
        "live": manifest.version == registry.live(),
        "path": f"{registry.location}/{manifest.version}",
    }


def forget(
    run_ids: Annotated[list[str] | None, typer.Argument(help="The runs to remove.")] = None,
    namespace: Annotated[str | None, typer.Option(help="Every run of this namespace.")] = None,
    older_than: Annotated[str | None, typer.Option(help="An age, such as 90d or 12h.")] = None,
    agent: AnyAgentOption = None,
    home: HomeOption = None,
    store: StoreOption = None,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Delete runs, from the library too. Example: bdi forget --older-than 90d"""
    from bdi_adapters.registry import Registry

    runs, whole = open_store(store, home, agent), Registry(registry, home)
    names = ["", *whole.agents()] if agent is None else [agent_name(agent)]
    manifests = {name: Registry(registry, home, name).manifests() for name in names}
    for run in map(runs.get, run_ids or ()):
        if agent is not None and run.agent not in names:
            raise BDIError(f"run {run.id} is not of the agent {agent}")
    age = None if older_than is None else parse_age(older_than)
    threads = _threads(runs, run_ids or (), namespace, age) if any(manifests.values()) else []
    gone = set(runs.forget(run_ids or None, namespace=namespace, older_than=age))
    # An adapter that learned a later turn has read the forgotten ones as its context.
    exposed = gone.union(*(dropwhile(lambda run: run not in gone, ids) for ids in threads))
    trained: list[str] = []
    for name, own in manifests.items():
        prefix = name and f"{name}/"
        for manifest in own:
            if f"{prefix}{manifest.parent}" in trained or not exposed.isdisjoint(manifest.runs):
                trained.append(prefix + manifest.version)
    if as_json:
        print_json({"forgotten": len(gone), "adapters": trained})
        return
    print_text(f"Forgot {len(gone):,} runs.")
    if trained:
        print_text(f"Trained on them: {', '.join(trained)}. To replace those: bdi train --fresh")


def _threads(
    store: "Store", run_ids: Sequence[str], namespace: str | None, age: timedelta | None
) -> list[list[str]]:
    """Return the run ids, in order, of each thread that may lose only some of its runs."""
    going: Iterable[Run] = map(store.get, run_ids)
    if age is not None and not run_ids:
        end = (datetime.now() - age).timestamp()
        going = takewhile(lambda run: run.created < end, store.runs(namespace=namespace))
    threads = {(run.namespace, run.thread) for run in going if run.thread is not None}
    return [[run.id for run in store.runs(namespace=n, thread=t)] for n, t in threads]

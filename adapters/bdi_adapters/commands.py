"""`bdi adapters`, and `bdi forget`, which has to know what was trained on what."""

from typing import Annotated

import typer

from bdi_plugin.cli.options import Home, Json, RegistryFolder, StoreUrl, duration, open_store
from bdi_plugin.cli.output import print_json, print_table, say, when

adapters = typer.Typer(help="List, promote and roll back adapters.", no_args_is_help=True)


@adapters.command("list")
def list_adapters(
    home: Home = None, registry: RegistryFolder = None, as_json: Json = False
) -> None:
    """Show every version and its gate result. Example: bdi adapters list"""
    from bdi_adapters.registry import Registry

    opened = Registry(registry, home)
    live, manifests = opened.live(), [opened.manifest(version) for version in opened.versions()]
    if as_json:
        print_json(
            [
                {**m.model_dump(), "live": m.version == live, "path": str(opened.path(m.version))}
                for m in manifests
            ]
        )
    elif not manifests:
        say("There are no adapters yet. Train one: bdi train auto --base MODEL")
    else:
        print_table(
            ("version", "made", "method", "parent", "runs", "gate"),
            [
                (
                    m.version + " (live)" * (m.version == live),
                    when(m.created),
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
    home: Home = None,
    registry: RegistryFolder = None,
    as_json: Json = False,
) -> None:
    """Make a version live in every running agent. Example: bdi adapters promote v0002"""
    from bdi_adapters.registry import Registry

    Registry(registry, home).promote(version, force=force)
    _report_live(version, as_json)


@adapters.command()
def rollback(home: Home = None, registry: RegistryFolder = None, as_json: Json = False) -> None:
    """Undo the latest promotion. Example: bdi adapters rollback"""
    from bdi_adapters.registry import Registry

    _report_live(Registry(registry, home).rollback(), as_json)


def _report_live(version: str | None, as_json: bool) -> None:
    if as_json:
        print_json({"live": version})
    else:
        say(f"{version} is live." if version else "No adapter is live; the base model plans.")


def forget(
    run_ids: Annotated[list[str] | None, typer.Argument(help="The runs to remove.")] = None,
    namespace: Annotated[str | None, typer.Option(help="Every run of this namespace.")] = None,
    older_than: Annotated[str | None, typer.Option(help="An age, such as 90d or 12h.")] = None,
    home: Home = None,
    store: StoreUrl = None,
    registry: RegistryFolder = None,
    as_json: Json = False,
) -> None:
    """Delete runs, from the library too. Example: bdi forget --older-than 90d"""
    from bdi_adapters.registry import Registry

    opened, runs = Registry(registry, home), open_store(store, home)
    manifests = [opened.manifest(version) for version in opened.versions()]
    for run_id in run_ids or ():
        runs.get(run_id)
    age = None if older_than is None else duration(older_than)
    gone = set(runs.forget(run_ids or (), namespace=namespace, older_than=age))
    trained: list[str] = []
    for manifest in manifests:
        if manifest.parent in trained or not gone.isdisjoint(manifest.runs):
            trained.append(manifest.version)
    if as_json:
        print_json({"forgotten": len(gone), "adapters": trained})
        return
    say(f"Forgot {len(gone):,} runs.")
    if trained:
        say(f"Trained on them: {', '.join(trained)}. To replace those: bdi train --fresh")

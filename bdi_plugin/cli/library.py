"""The `bdi library` commands, which list and search the success library."""

from typing import TYPE_CHECKING, Annotated

import typer

from bdi_plugin.cli.options import AgentOption, HomeOption, JsonOption, StoreOption, open_store
from bdi_plugin.cli.output import print_json, print_text
from bdi_plugin.home import DEFAULT_AGENT

if TYPE_CHECKING:
    from bdi_plugin.library.library import Example

app = typer.Typer(help="List and search past successes.", no_args_is_help=True)

Tenant = Annotated[str, typer.Option("--namespace", help="The tenant whose library to read.")]
Limit = Annotated[int, typer.Option(min=1, help="The most results to show.")]


@app.command("list")
def list_entries(
    namespace: Tenant = "",
    limit: Limit = 20,
    agent: AgentOption = DEFAULT_AGENT,
    home: HomeOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the newest entries and recurring chains of steps. Example: bdi library list"""
    from bdi_plugin import Library

    library = Library(open_store(store, home, agent))
    entries, motifs = (
        library.entries(namespace=namespace),
        library.motifs(namespace=namespace)[:limit],
    )
    newest = entries[::-1][:limit]
    if as_json:
        mined = [{"plan": plan.to_text(), "count": count} for plan, count in motifs]
        print_json(
            {"size": len(entries), "entries": [_data(entry) for entry in newest], "motifs": mined}
        )
        return
    print_text(
        f"{len(entries):,} entries, shown with stand-ins."
        if entries
        else "The library is empty. Score runs with `bdi feedback`."
    )
    for entry in newest:
        print_text(f"\n{entry.run_id}  {entry.request}\n{entry.plan}")
    for plan, count in motifs:
        print_text(f"\nA motif, in {count:,} entries:\n{plan}")


@app.command()
def search(
    request: str,
    namespace: Tenant = "",
    limit: Limit = 5,
    agent: AgentOption = DEFAULT_AGENT,
    home: HomeOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find past successes similar to a request. Example: bdi library search "move a meeting" """
    from bdi_plugin import Library

    found = Library(open_store(store, home, agent)).search(request, namespace=namespace, k=limit)
    if as_json:
        print_json([{**_data(example), "similarity": example.similarity} for example in found])
    else:
        print_text(
            "\n\n".join(f"{e.similarity:.2f}  {e.run_id}  {e.request}\n{e.plan}" for e in found)
            or "The library is empty."
        )


def _data(example: "Example") -> dict[str, str]:
    return {"run_id": example.run_id, "request": example.request, "plan": example.plan.to_text()}

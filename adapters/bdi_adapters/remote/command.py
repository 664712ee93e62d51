"""The command `bdi serve`."""

from functools import cache
from typing import Annotated

import typer

from bdi_adapters.extras import require
from bdi_plugin.extend import HomeOption, RegistryOption, StoreOption, agent_name, open_store


def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8077,
    host: Annotated[str, typer.Option(help="Beyond loopback, a token is needed.")] = "127.0.0.1",
    token: Annotated[
        str | None, typer.Option(envvar="BDI_SERVE_TOKEN", help="The bearer token to ask for.")
    ] = None,
    queue: Annotated[
        int, typer.Option(min=1, help="Refuse a request when this many are under way.")
    ] = 64,
    cache_megabytes: Annotated[
        int, typer.Option(min=0, help="The limit of each adapter's cache of conversations.")
    ] = 1024,
    device: Annotated[
        str | None, typer.Option(help="A torch device. Default: a GPU if there is one.")
    ] = None,
    int8: Annotated[
        bool, typer.Option("--int8", help="Run the int8 back end, which is faster under load.")
    ] = False,
    agent: Annotated[
        str | None, typer.Option(help="Serve only this agent's adapters. Default: every agent's.")
    ] = None,
    home: HomeOption = None,
    store: StoreOption = None,
    registry: RegistryOption = None,
) -> None:
    """Serve the live adapters to agents that have no torch. Example: bdi serve --port 8077"""
    require("local", "bdi serve")
    require("serve", "bdi serve")
    from bdi_adapters.registry import Registry
    from bdi_adapters.remote import server

    runs, adapters = cache(lambda: open_store(store, home)), Registry(registry, home)
    options = {"device": device, "cache_megabytes": cache_megabytes}
    only = None if agent is None else agent_name(agent)
    server.serve(adapters, only, runs, (host, port), token, queue, int8, **options)

"""Adds the `bdi ui` command, through the `bdi_commands` hook."""

from typing import Annotated, Any

import typer

from bdi_adapters.extras import require
from bdi_plugin import hookimpl
from bdi_plugin.extend import (
    DEFAULT_AGENT,
    HomeOption,
    RegistryOption,
    StoreOption,
    agent_name,
    open_store,
)


@hookimpl
def bdi_commands(app: Any) -> None:
    app.command()(ui)


def ui(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8765,
    host: Annotated[str, typer.Option(help="Beyond loopback, a token is needed.")] = "127.0.0.1",
    token: Annotated[
        str | None, typer.Option(envvar="BDI_UI_TOKEN", help="Default: a new one, if it is needed.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="The model whose prices to use. Default: each run's own.")
    ] = None,
    agent: Annotated[str, typer.Option(help="The agent whose address to print.")] = DEFAULT_AGENT,
    home: HomeOption = None,
    store: StoreOption = None,
    registry: RegistryOption = None,
) -> None:
    """Open the dashboard: runs, review, library, training, adapters. Example: bdi ui --port 8765"""
    require("ui", "bdi ui")
    from bdi_adapters.registry import Registry
    from bdi_dashboard.server import serve
    from bdi_plugin.extend import given_prices

    name, prices = agent_name(agent), given_prices(model, None, None, None)
    runs, adapters = open_store(store, home, create=True), Registry(registry, home)
    serve(runs, adapters, (host, port), token, name, prices)

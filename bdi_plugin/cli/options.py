"""The options that several commands share."""

import re
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bdi_plugin.errors import BDIError
from bdi_plugin.home import store_location

if TYPE_CHECKING:
    from bdi_plugin.store.store import Store

HomeOption = Annotated[
    str | None,
    typer.Option(help="The folder of the store and registry. Default: BDI_HOME, or .bdi"),
]
StoreOption = Annotated[
    str | None, typer.Option("--store", help="A database URL. Default: BDI_STORE")
]
RegistryOption = Annotated[
    str | None, typer.Option("--registry", help="A folder or URL. Default: BDI_REGISTRY")
]
AgentOption = Annotated[str, typer.Option(help="The agent, where several share a home.")]
AnyAgentOption = Annotated[
    str | None, typer.Option("--agent", help="Only this agent's runs. Default: every agent's.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
NamespaceOption = Annotated[str | None, typer.Option(help="Only this tenant's runs.")]

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def open_store(
    store: str | None, home: str | None, agent: str | None = None, *, create: bool = False
) -> "Store":
    """Open the store. Unless `create`, it must exist, so a mistyped folder gets no empty store."""
    from bdi_plugin.store.store import Store

    location = store_location(store, home)
    if not create and "://" not in location and not Path(location).exists():
        raise BDIError(
            f"there is no store at {location}; run an agent or `bdi import` first, or give --home"
        )
    return Store(location, home=home, agent=agent)


def parse_age(text: str) -> timedelta:
    if not (found := re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?) ?([smhdw])", text.strip().lower())):
        raise BDIError(f"{text!r} is not an age; write a number and s, m, h, d or w, such as 90d")
    return timedelta(**{_UNITS[found[2]]: float(found[1])})

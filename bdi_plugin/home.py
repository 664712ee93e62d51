"""Locates the home folder, store and registry: by argument, else environment, else default."""

import os
from pathlib import Path

Location = str | os.PathLike[str]


def home_path(home: Location | None = None) -> Path:
    return Path(home or os.environ.get("BDI_HOME") or ".bdi").expanduser().absolute()


def store_location(store: Location | None = None, home: Location | None = None) -> str:
    """Return the store's database URL, or the folder that holds the SQLite store."""
    return os.path.expanduser(store or os.environ.get("BDI_STORE") or home_path(home))  # noqa: PTH111


def registry_location(registry: Location | None = None, home: Location | None = None) -> str:
    return str(registry or os.environ.get("BDI_REGISTRY") or home_path(home) / "adapters")

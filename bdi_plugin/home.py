"""Locates the home folder, store and registry: by argument, else environment, else default."""

import os
import re
from pathlib import Path

from bdi_plugin.errors import BDIError

Location = str | os.PathLike[str]

DEFAULT_AGENT = "default"
"""What users call the agent that has no name, which is stored as ""."""
_AGENT = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


def home_path(home: Location | None = None) -> Path:
    return Path(home or os.environ.get("BDI_HOME") or ".bdi").expanduser().absolute()


def store_location(store: Location | None = None, home: Location | None = None) -> str:
    """Return the store's database URL, or the folder that holds the SQLite store."""
    return os.path.expanduser(store or os.environ.get("BDI_STORE") or home_path(home))  # noqa: PTH111


def registry_location(registry: Location | None = None, home: Location | None = None) -> str:
    return str(registry or os.environ.get("BDI_REGISTRY") or home_path(home) / "adapters")


def agent_name(given: str | None) -> str:
    """Return an agent's name as it is stored. It also names a folder of the registry."""
    if given is None or given in ("", DEFAULT_AGENT):
        return ""
    if not (isinstance(given, str) and _AGENT.fullmatch(given)):
        raise BDIError(
            f"{given!r} cannot name an agent; use up to 64 ASCII letters, digits, `_`, `.` and "
            "`-`, starting with a letter or a digit"
        )
    return given

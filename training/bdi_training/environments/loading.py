"""Finds the environment that `--env` names."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

from bdi_plugin.extend import OFFLINE, BDIError, choose_offer, make_manager
from bdi_training.environments.types import Environment


def load_environment(name: str) -> Environment:
    """Load an environment by its plugin name or as MODULE:NAME. A class or factory is called."""
    if ":" not in name:
        found = choose_offer(make_manager(OFFLINE).hook.bdi_environments(), name, "environment")
    else:
        found = imported(name, "environment")
    is_factory = isinstance(found, type) or (callable(found) and not hasattr(found, "tasks"))
    made: Environment = found() if is_factory else found
    if not (hasattr(made, "tasks") and hasattr(made, "start")):
        raise BDIError(f"{name} is not an environment: it needs tasks(split) and start(task)")
    return made


def imported(name: str, kind: str) -> Any:
    """Import MODULE:NAME, also from the current folder. `kind` describes it in the error."""
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise BDIError(f"cannot load the {kind} {name}: {error}") from error

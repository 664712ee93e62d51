"""The registry of LoRA adapters, and the planners that serve its live adapter."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bdi_adapters.cascade import Cascade
    from bdi_adapters.planner import LocalPlanner

__all__ = ["Cascade", "LocalPlanner"]

# torch's threads spin while they wait for each other, which makes it many times slower as soon as
# another process takes a core. OpenMP reads this variable when torch is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")

# Imported on first use, so that the command line does not wait for LangChain.
_MODULES = {"Cascade": "cascade", "LocalPlanner": "planner"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)

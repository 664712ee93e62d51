"""LoRA adapters: their registry, and a local planner that follows it."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bdi_adapters.cascade import Cascade
    from bdi_adapters.planner import LocalPlanner

__all__ = ["Cascade", "LocalPlanner"]

# Imported on first use, so that the command line does not wait for LangChain.
_MODULES = {"Cascade": "cascade", "LocalPlanner": "planner"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)

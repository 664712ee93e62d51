"""LoRA adapters: their registry, and a local planner that follows it."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bdi_adapters.planner import LocalPlanner

__all__ = ["LocalPlanner"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # On first use, so that the command line does not wait for LangChain.
        if name != "LocalPlanner":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from bdi_adapters.planner import LocalPlanner

        return LocalPlanner

"""Verified DAG planning for LangGraph agents."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bdi_plugin.agent.graph import BDI
    from bdi_plugin.agent.middleware import BDIMiddleware
    from bdi_plugin.catalog.catalog import Catalog
    from bdi_plugin.catalog.traits import declare
    from bdi_plugin.errors import PlanSyntaxError
    from bdi_plugin.library.library import Library
    from bdi_plugin.limits import Limits
    from bdi_plugin.plans.plan import Plan
    from bdi_plugin.plugins.problems import Problem
    from bdi_plugin.plugins.specs import hookimpl
    from bdi_plugin.policy import Policy
    from bdi_plugin.records.run import Run
    from bdi_plugin.rules import Rule
    from bdi_plugin.runtime.execution.guard import idempotency_key
    from bdi_plugin.store.store import Store
    from bdi_plugin.verification.drivers import repair, verify

__all__ = [
    "BDI",
    "BDIMiddleware",
    "Catalog",
    "Library",
    "Limits",
    "Plan",
    "PlanSyntaxError",
    "Policy",
    "Problem",
    "Rule",
    "Run",
    "Store",
    "declare",
    "hookimpl",
    "idempotency_key",
    "repair",
    "verify",
]

# Imported on first use: LangGraph alone takes a second, which `bdi verify` should not pay.
_MODULES = {
    "BDI": "agent.graph",
    "BDIMiddleware": "agent.middleware",
    "Catalog": "catalog.catalog",
    "Library": "library.library",
    "Limits": "limits",
    "Plan": "plans.plan",
    "PlanSyntaxError": "errors",
    "Policy": "policy",
    "Problem": "plugins.problems",
    "Rule": "rules",
    "Run": "records.run",
    "Store": "store.store",
    "declare": "catalog.traits",
    "hookimpl": "plugins.specs",
    "idempotency_key": "runtime.execution.guard",
    "repair": "verification.drivers",
    "verify": "verification.drivers",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(
            importlib.import_module(f"{__name__}.{_MODULES[name]}"), name
        )
        return value

"""Builds pluggy plugin managers. Each `BDI` or `BDIMiddleware` has its own."""

import importlib
import inspect
import pkgutil
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import pluggy

from bdi_plugin.errors import BDIError
from bdi_plugin.plugins import specs

# Loaded by name, so that a missing entry point can never switch verification off. Problems are
# listed in this order, and repairs are tried in the reverse of it.
CHECKING = (
    "bdi_hooks.checks.structure",
    "bdi_hooks.checks.arguments",
    "bdi_hooks.checks.data_flow",
    "bdi_hooks.checks.seen",
    "bdi_hooks.checks.beliefs",
    "bdi_hooks.checks.policy",
    "bdi_hooks.checks.repeats",
    "bdi_hooks.checks.grounding",
    "bdi_hooks.repairs.search",
    "bdi_hooks.repairs.ordering",
    "bdi_hooks.repairs.structure",
    "bdi_hooks.repairs.types",
    "bdi_hooks.repairs.names",
)
REDACTING = ("bdi_hooks.redactors.personal", "bdi_hooks.redactors.secrets")
RUNNING = (*CHECKING, *REDACTING, "bdi_plugin.runtime.nodes.built_in")
SCORING = ("bdi_hooks.scores",)
OFFLINE = ("bdi_adapters.plugin", "bdi_training.plugin", "bdi_dashboard.plugin")


def make_manager(
    built_in: Iterable[str], plugins: Sequence[object] = (), *, installed: bool = True
) -> pluggy.PluginManager:
    """Build a manager with the built-in modules, entry points (if `installed`), then `plugins`."""
    manager = _Manager(specs.PROJECT)
    manager.add_hookspecs(specs)
    for name in built_in:
        manager.register(importlib.import_module(name), name)
    if installed:
        manager.load_setuptools_entrypoints(specs.PROJECT)
    for plugin in plugins:
        if inspect.isclass(plugin):
            raise BDIError(f"give an instance of the plugin {plugin.__name__}, not the class")
        if not manager.is_registered(plugin):
            module = inspect.ismodule(plugin)
            manager.register(plugin, None if module else f"{type(plugin).__name__}@{id(plugin):x}")
            if not manager.get_hookcallers(plugin):
                raise BDIError(f"the plugin {plugin!r} has no method marked with @hookimpl")
    return manager


def checking_manager(plugins: Sequence[object]) -> pluggy.PluginManager:
    """Return the manager for `verify` and `repair`, which ignores installed entry points."""
    return make_manager(CHECKING, plugins, installed=False) if plugins else _built_in_checks()


@cache
def _built_in_checks() -> pluggy.PluginManager:
    return make_manager(CHECKING, installed=False)


def choose_offer(offers: Iterable[Mapping[str, Any]], name: str, kind: str) -> Any:
    """Return the object that plugins offer under a name, importing it if it is "module:name".

    If several plugins offer the name, the one loaded last wins.
    """
    known = {key: value for offer in reversed(list(offers)) for key, value in offer.items()}
    if name not in known:
        raise BDIError(f"there is no {kind} `{name}`; choose from {', '.join(sorted(known))}")
    return pkgutil.resolve_name(known[name]) if isinstance(known[name], str) else known[name]


class _Manager(pluggy.PluginManager):
    """Rejects a misspelt, unmarked or async hook at start, since it would silently never run."""

    def parse_hookimpl_opts(self, plugin: object, name: str) -> Any:
        options = super().parse_hookimpl_opts(plugin, name)
        method = inspect.getattr_static(plugin, name, None)
        where = f"{getattr(plugin, '__name__', type(plugin).__name__)}.{name}"
        hooks = [hook for hook in vars(specs) if hook.startswith("bdi_")]
        if options is None:
            if name in hooks and inspect.isroutine(method):
                raise BDIError(f"{where} is named like a hook but lacks @hookimpl")
            return None
        if (wanted := options.get("specname") or name) not in hooks:
            from bdi_plugin.catalog.catalog import suggest  # It would slow every command's start.

            raise BDIError(f"{where} is not a hook{suggest(wanted, hooks)}")
        if inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method):
            raise BDIError(f"{where} is async, but hooks are never awaited; write it with `def`")
        return options

"""`Dependencies`: the objects that all runs of one `BDI` or one `BDIMiddleware` share."""

import inspect
import logging
from collections.abc import Iterable
from functools import partial
from typing import Any

from lru import LRU

from bdi_plugin.effects import in_thread
from bdi_plugin.errors import BDIError
from bdi_plugin.home import agent_name
from bdi_plugin.library.library import Library
from bdi_plugin.plugins.manager import RUNNING, make_manager
from bdi_plugin.plugins.node import Node
from bdi_plugin.runtime.catalog_cache import CatalogCache
from bdi_plugin.runtime.options import Options, Settings
from bdi_plugin.runtime.state import BUILT_IN_NODES
from bdi_plugin.store.rows import this_process
from bdi_plugin.store.run_writer import RunWriter
from bdi_plugin.store.store import Store
from bdi_plugin.verification.step_hooks import StepHooks

log = logging.getLogger(__name__)


class Dependencies:
    """The models, settings, hooks, store and library of one agent. `RunState` holds the rest.

    Args:
        planner: The model that plans, or None if the host agent's own does.
        answer_model: The model for answers and model steps, if it is not the planner.
        options: The user's options.
    """

    def __init__(self, planner: Any, answer_model: Any, options: Options) -> None:
        self.settings = Settings.of(options)
        self.planner = _chat_model(planner)
        self.answer_model = self.planner if answer_model is None else _chat_model(answer_model)
        self.agent = _agent_of(options, self.planner)

        plugins = options.get("plugins", ())
        self.manager = make_manager(RUNNING, plugins)
        self.step_hooks = StepHooks(self.manager)
        self.nodes = _arrange_nodes(self.manager.hook.bdi_nodes())

        store, home, limits = options.get("store"), options.get("home"), self.settings.limits
        self.run_writer: RunWriter | None = None
        if store is not False:
            # An agent may be built on an event loop, where LangGraph's server refuses `os.getcwd`.
            opening = partial(RunWriter, store, home, self.manager, plugins, limits)
            self.run_writer = in_thread(opening).result()
        in_thread(this_process).result()
        library = options.get("library", store is not False)
        library = Library() if library is True else library
        self.library = library._of_agent(self.agent) if library else None
        if self.library and self.run_writer:
            self.library._agent_store = self.run_writer.store
        self.library_resting_until = 0.0
        self.catalogs = CatalogCache(self.settings.declare)
        self.observed: LRU[tuple[str, str], dict[str, Any]] = LRU(10_000)
        """What was seen of each call that reached its tool, keyed by (run id, call id)."""
        self.returned: LRU[str, list[Any]] = LRU(1_000)
        """The results of each run's wave in progress, which the graph's state does not hold yet."""
        self._warned: set[str] = set()

    def warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            log.warning("%s", message)


def _agent_of(options: Options, planner: Any) -> str:
    """Return the agent's name: as given, or else that of its `LocalPlanner` or its `Store`."""
    store = options.get("store")
    names = (
        options.get("agent"),
        getattr(planner, "_agent_name", None),
        store._agent if isinstance(store, Store) else None,
    )
    return agent_name(next((name for name in names if name is not None), None))


def _chat_model(model: Any) -> Any:
    if isinstance(model, str):
        from langchain.chat_models import init_chat_model

        return init_chat_model(model)
    if model is not None and not hasattr(model, "invoke"):
        raise TypeError(
            f"a model is a LangChain chat model or its name, not {type(model).__name__}"
        )
    return model


def _arrange_nodes(offers: list[Iterable[Node]]) -> dict[str, list[Node]]:
    """Map each built-in node's name to that node (or its replacement) and those added after it."""
    nodes = {node.name: node for offer in reversed(offers) for node in offer}
    arranged = {name: [nodes[name]] for name in BUILT_IN_NODES}
    for node in nodes.values():
        if inspect.iscoroutinefunction(node.run):
            raise BDIError(f"the node `{node.name}` is async; write it with `def`")
        if node.name not in arranged:
            if node.after not in arranged:
                raise BDIError(
                    f"the node `{node.name}` must run after one of {', '.join(arranged)}"
                )
            arranged[node.after].append(node)
    return arranged

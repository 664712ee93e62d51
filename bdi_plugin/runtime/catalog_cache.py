"""Caches the catalogs built from an agent's tools, and the values derived from them."""

import threading
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from typing import Any

from lru import LRU

from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.catalog.sources import read_tool
from bdi_plugin.catalog.tool import Tool
from bdi_plugin.prompts import tool_outline
from bdi_plugin.runtime.savings import tools_key
from bdi_plugin.runtime.tool_selector import ToolSelector


class CatalogViews:
    """A catalog in the forms that prompts and records need. Each is made on first use."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.briefings: LRU[str, tuple[Any, str]] = LRU(1024)

    @cached_property
    def stored(self) -> list[dict[str, Any]]:
        return [tool.to_dict() for tool in self.catalog]

    @cached_property
    def key(self) -> str:
        return tools_key(self.catalog.names)

    @cached_property
    def outline(self) -> dict[str, Any]:
        return tool_outline(self.catalog)

    @cached_property
    def selector(self) -> ToolSelector:
        return ToolSelector(self.catalog)


class CatalogCache:
    """The catalogs of one agent, whose tools may change from call to call."""

    def __init__(self, declared: Mapping[str, Mapping[str, Any]]) -> None:
        self._declared = declared
        self._tools: LRU[int, tuple[Any, Tool]] = LRU(10_000)
        self._slots: dict[str, threading.Semaphore] = {}
        self._catalog = lru_cache(maxsize=64)(Catalog)
        self.views = lru_cache(maxsize=64)(CatalogViews)

    def of(self, sources: Iterable[Any]) -> Catalog:
        """Return the catalog of these tools. It is cached, and each schema is read only once."""
        tools = []
        for source in sources:
            if (known := self._tools.get(id(source))) is None:
                known = self._tools[id(source)] = (source, read_tool(source, self._declared))
            tools.append(known[1])
        return self._catalog(tuple(tools))

    def slots(self, tool: Tool) -> list[threading.Semaphore]:
        """Return the semaphore that bounds a tool's concurrent calls, if it declares a bound."""
        if tool.traits.concurrency is None:
            return []
        return [self._slots.setdefault(tool.name, threading.Semaphore(tool.traits.concurrency))]

"""Builds catalogs from the host's tools, which can change between calls or be unreadable."""

from collections.abc import Iterable
from typing import Any

from langchain_core.tools import BaseTool
from langgraph.prebuilt.tool_node import ToolCallRequest

from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.catalog.sources import own_declaration
from bdi_plugin.catalog.tool import Tool
from bdi_plugin.catalog.traits import Traits
from bdi_plugin.runtime.dependencies import Dependencies


class HostTools:
    def __init__(self, deps: Dependencies) -> None:
        self.deps = deps
        self.everything = Catalog()
        """All the tools that the agent was made with. Empty until the first tool call."""

    def catalog(self, given: Iterable[Any]) -> Catalog:
        """Build a catalog of the readable tools. Of two with one name, the later wins.

        LangGraph calls the later one too.
        """
        tools = {tool.name: tool for tool in given if isinstance(tool, BaseTool)}
        try:
            return self.deps.catalogs.of(tools.values())
        except Exception:
            return self.deps.catalogs.of(filter(self._is_readable, tools.values()))

    def _is_readable(self, tool: BaseTool) -> bool:
        try:
            self.deps.catalogs.of([tool])
        except Exception as error:
            self.deps.warn_once(f"tool {tool.name}", f"`{tool.name}` is never planned: {error}")
            return False
        return True

    def called(self, request: ToolCallRequest) -> tuple[Catalog, Tool]:
        """Return the catalog and the tool for a call.

        A tool that was added at run time, or whose schema cannot be read, still keeps its
        `approval` declaration.
        """
        name, catalog = request.tool_call["name"], self.catalog(request.runtime.tools)
        if catalog is not self.everything:
            self.everything = catalog
            for message in self.deps.settings.misnamed(catalog):
                self.deps.warn_once(message, message)
        if name not in catalog:
            catalog = self.catalog([*request.runtime.tools, request.tool])
        if name in catalog:
            return catalog, catalog[name]
        own = own_declaration(request.tool) if request.tool else {}
        approval = bool({**own, **self.deps.settings.declare.get(name, {})}.get("approval"))
        return catalog, Tool(name, "", {}, traits=Traits(approval=approval))

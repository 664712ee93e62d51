"""How one adapter's transcripts are written. It is learned from logs, and kept in the manifest."""

from __future__ import annotations

from functools import cached_property

from pydantic import BaseModel, ConfigDict, Field

from bdi_plugin.catalog.tool import Tool
from bdi_plugin.transcripts.schemas import has_changed, parameter_types

DONE = "done"
"""The line with which an adapter ends its part in a turn."""

UNKNOWN = "?"
"""Stands for a value, or a whole call, that the adapter cannot supply and leaves to the host."""


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Parameter(_Frozen):
    """How one value in a tool's arguments is written: a parameter, a field, or a list's item."""

    alias: str = ""
    """The short name that a line uses for it."""
    kinds: frozenset[str] = frozenset()
    """The JSON types of its values."""
    fields: dict[str, Parameter] = Field(default_factory=dict)
    item: Parameter | None = None
    sources: list[tuple[str, str]] = Field(default_factory=list)
    """The (tool, result field) pairs that a reference for this parameter can point at."""
    implicit: bool = False
    """Whether a line that omits the parameter means `@`, the latest suitable value."""
    identifier: bool = False
    """Whether its values are ids, which must come from a result or a message."""
    verbatim: bool = False
    """Whether a literal id here is always spelt exactly as in a message."""
    closed: bool = False
    """Whether its values are a small set, so that one such as "P1" is not taken for an id."""
    caseless: bool = False
    """Whether the logs spell one value in several cases, so that lines can be in lower case."""


class View(_Frozen):
    """What an adapter is shown of one list in a result, or of the result itself."""

    items: str = ""
    """The path of the list's items, such as "orders.*", or "" for the whole result."""
    fields: list[str] = Field(default_factory=list)
    """The fields shown, relative to an item. In a list, the first is the item's label."""
    shown: bool = True
    """False for a list that is the same in every result, and so need not be read."""


class ToolFormat(_Frozen):
    """How one tool's calls are written, and how its results are shown."""

    alias: str
    arguments: Parameter = Parameter()
    views: list[View] = Field(default_factory=list)
    """The views of its result. A tool with any ends a stage, since later calls depend on them."""
    read_only: bool = False
    host_only: bool = False
    parameters: list[str] | None = None
    """The declared parameters, if the logs gave them. They are used to detect a changed tool."""
    types: dict[str, list[str]] | None = None
    """Their `parameter_types`, which also show a change of a type or of a nested field."""

    def is_outdated(self, tool: Tool) -> bool:
        """Whether a tool now takes other parameters than the adapter learned."""
        if self.types is not None:
            return has_changed(self.types, parameter_types(tool.takes))
        return self.parameters not in (None, sorted(tool.takes.fields))


class TranscriptFormat(_Frozen):
    """One adapter's learned format. It names tools and fields, and holds no logged values."""

    tools: dict[str, ToolFormat] = Field(default_factory=dict)
    reply_characters: int = 64
    """How much of the end of each reply is kept."""
    usual_instructions: frozenset[str] | None = None
    """Hashes of the system prompt's sentences that are omitted. If None, all of it is omitted."""
    window: int = 4096
    """The most bytes in a transcript. This also bounds its tokens, whatever the tokenizer."""
    most_calls: int = 16
    """The most calls that the adapter makes in one turn before the host takes over."""

    @cached_property
    def by_alias(self) -> dict[str, str]:
        return {tool.alias: name for name, tool in self.tools.items()}

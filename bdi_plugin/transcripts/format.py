"""How one adapter's transcripts are written. It is learned from logs, and kept in the manifest."""

from __future__ import annotations

from functools import cached_property

from pydantic import BaseModel, ConfigDict, Field

DONE = "done"
"""The line with which an adapter ends its part in a turn."""

UNKNOWN = "?"
"""Stands for a value, or a whole call, that the adapter cannot supply and leaves to the host."""


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Parameter(_Frozen):
    """One place in a tool's arguments: a parameter, a field of one, or the items of a list."""

    alias: str = ""
    """Its short name in a line."""
    kinds: frozenset[str] = frozenset()
    """The JSON types of its values."""
    fields: dict[str, Parameter] = Field(default_factory=dict)
    item: Parameter | None = None
    sources: list[tuple[str, str]] = Field(default_factory=list)
    """The tools, and the fields of their results, that a reference here can point at."""
    implicit: bool = False
    """Whether a line that leaves it out means the latest such value."""
    identifier: bool = False
    """Whether its values are ids, which must come from a result or a message."""
    verbatim: bool = False
    """Whether an id that is not a reference is always spelt as a message spells it."""
    closed: bool = False
    """Whether its values are a small set, so that one such as "P1" is not taken for an id."""
    caseless: bool = False
    """Whether the logs spell one value in several cases, so that lines can be in lower case."""


class View(_Frozen):
    """What an adapter is shown of one list in a result, or of the result itself."""

    items: str = ""
    """The list's items, as "orders.*", or "" for the whole result."""
    fields: list[str] = Field(default_factory=list)
    """Relative to an item. In a list, the first is the label by which an item is chosen."""
    shown: bool = True
    """False for a list that is the same in every result, and so need not be read."""


class ToolFormat(_Frozen):
    alias: str
    arguments: Parameter = Parameter()
    views: list[View] = Field(default_factory=list)
    """A tool that has any ends a stage, because what follows depends on its result."""
    read_only: bool = False
    host_only: bool = False
    parameters: list[str] | None = None
    """The declared parameters, if the logs gave them, by which a changed tool is noticed."""


class TranscriptFormat(_Frozen):
    """It holds the names of tools and fields, and no value from any conversation."""

    tools: dict[str, ToolFormat] = Field(default_factory=dict)
    reply_characters: int = 64
    """How much of the end of each reply is kept."""
    usual_instructions: frozenset[str] | None = None
    """Hashes of the system prompt's sentences that go unsaid. None if it never varies."""
    window: int = 4096
    """The most bytes that a transcript has. No tokenizer makes more tokens than that of them."""
    most_calls: int = 16
    """In one turn, after which the host takes over."""

    @cached_property
    def by_alias(self) -> dict[str, str]:
        return {tool.alias: name for name, tool in self.tools.items()}

"""`Tool`, the common form of LangChain tools, functions and schema dicts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from bdi_plugin.catalog.dialects import Schema, compile_schema
from bdi_plugin.catalog.facts import Fact, FactLiteral, Slot, Term, bind, term
from bdi_plugin.catalog.shapes import Shape
from bdi_plugin.catalog.steering import Steering, steering_of
from bdi_plugin.catalog.traits import Traits

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool


class Action(NamedTuple):
    """A tool's preconditions and effects for one call's arguments. Deletes apply before adds."""

    requires: tuple[FactLiteral, ...]
    adds: frozenset[Fact]
    deletes: frozenset[Fact]


@dataclass(frozen=True, eq=False)
class Tool:
    """A tool's schemas and declared traits. `runnable` is None if it was given only as a schema."""

    name: str
    description: str
    parameters: Schema
    returns: Schema | None = None
    traits: Traits = field(default_factory=Traits)
    runnable: BaseTool | None = None

    @cached_property
    def takes(self) -> Shape:
        """The shape of the tool's arguments."""
        return Shape.of(self.parameters)

    @cached_property
    def gives(self) -> Shape:
        """The shape of the tool's result."""
        return Shape.of(self.returns)

    @cached_property
    def steers(self) -> Steering | None:
        """How the tool steers its graph. One that is declared safe to run in parallel does not."""
        steering = steering_of(self.runnable) if self.runnable else None
        parallel = self.traits.read_only or (self.traits.concurrency or 0) > 1
        return None if steering == "update" and parallel else steering

    @property
    def runs_alone(self) -> bool:
        """Whether each call must see the graph's state as the call before it left it."""
        return self.steers in ("update", "handoff") or self.traits.concurrency == 1

    @cached_property
    def validator(self) -> Any:
        return compile_schema(self.parameters)

    @cached_property
    def slots(self) -> frozenset[str]:
        """The parameters that the tool's preconditions and effects mention."""
        facts = (one.fact for one in (*self.traits.requires, *self.traits.effects))
        return frozenset(item.parameter for fact in facts for item in fact if type(item) is Slot)

    def action(self, args: Mapping[str, Any], item: str = "item") -> Action:
        terms: dict[str, Term] = {
            name: term(args[name] if name in args else self.default(name), item)
            for name in self.slots
        }
        effects = self.traits.effects
        adds = frozenset([bind(fact, terms) for fact, positive in effects if positive])
        deletes = frozenset([bind(fact, terms) for fact, positive in effects if not positive])
        requires = [FactLiteral(bind(fact, terms), sign) for fact, sign in self.traits.requires]
        return Action(tuple(requires), adds, deletes - adds)

    def default(self, parameter: str) -> Any:
        shape = self.takes.at(parameter)
        return shape.note("default") if shape else None

    def completed(self, args: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments with defaults filled in, so that equivalent calls compare equal."""
        return {**{name: self.default(name) for name in self.takes.fields}, **args}

    def to_dict(self) -> dict[str, Any]:
        """Return a schema dict that `Catalog` can read, with the traits that training needs."""
        declared: dict[str, Any] = {
            "read_only": self.traits.read_only,
            "requires": [_stated(one) for one in self.traits.requires],
            "effects": [_stated(one) for one in self.traits.effects],
        }
        declared = {key: value for key, value in declared.items() if value}
        if self.traits.view is not None:
            declared["view"] = list(self.traits.view)
        if self.traits.host_only is not None:
            declared["host_only"] = self.traits.host_only
        return {
            "name": self.name,
            "description": self.description,
            "parameters": self.parameters,
            **({} if self.returns is None else {"returns": self.returns}),
            "bdi": declared,
        }


def _stated(one: FactLiteral) -> list[Any]:
    fact = [f"{{{item.parameter}}}" if isinstance(item, Slot) else item for item in one.fact]
    return fact if one.positive else ["not", fact]

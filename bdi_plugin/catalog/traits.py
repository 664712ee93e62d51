"""What can be declared about a tool, beyond its schema."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from bdi_plugin.catalog.facts import FactLiteral, templates

ATTRIBUTE = "__bdi__"
_Tool = TypeVar("_Tool")


@dataclass(frozen=True, kw_only=True)
class Traits:
    """The declarations of one tool (see `declare`). By default it is a write, never retried."""

    read_only: bool = False
    idempotent: bool = False
    repeatable: bool = False
    fails: Callable[[Any], Any] | None = None
    requires: tuple[FactLiteral, ...] = ()
    effects: tuple[FactLiteral, ...] = ()
    retries: int = 0
    timeout: float | None = None
    concurrency: int | None = None
    approval: bool = False
    returns: Mapping[str, Any] | None = None
    view: Sequence[str] | None = None
    host_only: bool | None = None

    @classmethod
    def of(cls, declared: Mapping[str, Any]) -> "Traits":
        known = [field.name for field in fields(cls)]
        if unknown := [key for key in declared if key not in known]:
            raise ValueError(f"cannot declare `{unknown[0]}`; choose from {', '.join(known)}")
        facts = {key: templates(declared.get(key)) for key in ("requires", "effects")}
        traits = cls(**{**declared, **facts})
        for key in ("read_only", "idempotent", "repeatable", "approval"):
            if not isinstance(getattr(traits, key), bool):
                raise ValueError(f"`{key}` must be True or False")
        if traits.fails is not None and not callable(traits.fails):
            raise ValueError("`fails` must be a function of the tool's result")
        for key in ("timeout", "concurrency"):
            value = getattr(traits, key)
            if value is not None and not (isinstance(value, int | float) and value > 0):
                raise ValueError(f"`{key}` must be a number above 0")
        if not isinstance(traits.retries, int) or traits.retries < 0:
            raise ValueError("`retries` must be a whole number >= 0")
        if traits.host_only is not None and not isinstance(traits.host_only, bool):
            raise ValueError("`host_only` must be True or False")
        listed = isinstance(traits.view, list | tuple)
        if traits.view is not None and not (listed and all(type(f) is str for f in traits.view)):
            raise ValueError('`view` takes a list of fields, as ["status", "items.name"]')
        return traits


def declare(**traits: Any) -> Callable[[_Tool], _Tool]:
    """Declare a tool's behaviour. The decorator goes above or below `@tool`.

    Args:
        read_only: Whether the tool changes nothing.
        idempotent: Whether repeating a call changes nothing more, so that it is safe to retry.
        repeatable: Whether a call that is made again within a turn must run again, as a die roll
            must. Otherwise a repeat of a planned write gets the first result.
        fails: A function of a result, which is true if that reports a failure. It replaces the
            default, which recognises "Error: ..." and MCP's `isError`.
        requires: Facts that must hold first, as "paid({order})" or "not locked({order})".
        effects: Facts that a call makes true, or with "not", false.
        retries: Further tries after an exception. Needs `read_only` or `idempotent`.
        timeout: Seconds after which a planned call is given up.
        concurrency: The most planned calls that may run at once.
        approval: Whether to ask a person, through `interrupt`, before each call.
        returns: The JSON Schema of the tool's result.
        view: The fields of the result that an adapter is shown, in place of the learned ones.
        host_only: Whether adapters leave this tool's calls to the host model. By default they do
            if it takes prose.

    Returns:
        A decorator that records the traits on the tool or function, and returns it.

    Raises:
        ValueError: A trait is unknown, or its value is invalid.
    """
    Traits.of(traits)

    def decorate(tool: Any) -> Any:
        if hasattr(tool, "tool_call_schema"):
            metadata = tool.metadata or {}
            tool.metadata = {**metadata, "bdi": {**metadata.get("bdi", {}), **traits}}
        else:
            setattr(tool, ATTRIBUTE, {**getattr(tool, ATTRIBUTE, {}), **traits})
        return tool

    return decorate

"""The options that `BDI` and `BDIMiddleware` share, and the settings that they become."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self, get_args

from typing_extensions import TypedDict

from bdi_plugin.catalog.catalog import Catalog, suggest
from bdi_plugin.catalog.facts import fact_literals
from bdi_plugin.catalog.traits import Traits
from bdi_plugin.home import Location
from bdi_plugin.library.library import Library
from bdi_plugin.limits import DEFAULT_LIMITS, Limits
from bdi_plugin.policy import Policy
from bdi_plugin.records.run import Privacy
from bdi_plugin.store.store import Store

Facts = Iterable[Any] | Callable[[Any], Iterable[Any]]


class Options(TypedDict, total=False):
    """The options that `BDI` and `BDIMiddleware` share. `docs/agents.md` explains each."""

    agent: str
    home: Location | None
    store: Store | Location | Literal[False] | None
    privacy: Privacy
    library: bool | Library
    plugins: Sequence[object]
    beliefs: Facts
    goal: Facts
    policy: Policy | None
    declare: Mapping[str, Mapping[str, Any]]
    limits: Limits
    review_writes: bool
    stepwise: bool
    max_tools: int


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options that are plain values, validated and with defaults filled in."""

    limits: Limits = DEFAULT_LIMITS
    policy: Policy | None = None
    privacy: Privacy = "full"
    review_writes: bool = False
    stepwise: bool = False
    max_tools: int = 40
    declare: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    beliefs: Facts = ()
    goal: Facts = ()

    @classmethod
    def of(cls, options: Options) -> Self:
        """Check a user's options. Raises `TypeError` or `ValueError` for the first bad one."""
        for name in options.keys() - Options.__annotations__.keys():
            raise TypeError(f"there is no option `{name}`{suggest(name, Options.__annotations__)}")
        given: dict[str, Any] = {k: v for k, v in options.items() if k in cls.__annotations__}
        for name in given.keys() & {"beliefs", "goal"}:
            given[name] = given[name] if callable(given[name]) else fact_literals(given[name])
        settings = cls(**given)
        if settings.privacy not in (known := get_args(Privacy)):
            raise ValueError(f"privacy is one of {', '.join(known)}; not {settings.privacy!r}")
        for traits in settings.declare.values():
            Traits.of(traits)
        return settings

    def misnamed(self, catalog: Catalog) -> list[str]:
        """Return a message for each name in `declare` or the policy that matches no tool."""
        declared = [
            f"cannot declare `{name}`: no such tool{suggest(name, catalog.names)}"
            for name in self.declare
            if name not in catalog
        ]
        return declared + (self.policy.misnamed(catalog) if self.policy else [])

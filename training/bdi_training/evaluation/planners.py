"""Resolves the planner names that are given to `bdi eval`."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from bdi_adapters.manifest import Manifest
from bdi_adapters.planner import LocalPlanner
from bdi_adapters.registry import Registry
from bdi_plugin.extend import BDIError
from bdi_training.environments.loading import imported

_NAME = re.compile(r"(.+?)(\+library)?(?:\+vote([1-9][0-9]?))?(\+library)?")


class NamedPlanner(NamedTuple):
    name: str
    load: Callable[[], Any]
    """Returns the planner. A local model loads only when its turn comes, before timing starts."""
    recalls: bool
    """Whether the name has `+library`."""
    manifest: Manifest | None = None
    """The manifest, if the planner is an adapter."""


def named_planners(
    names: Sequence[str], base: str | None, registry: Registry
) -> list[NamedPlanner]:
    """Parse names such as `v0002+vote8`, so that a bad one fails before any planner runs."""
    read = [found for name in dict.fromkeys(names) if (found := _NAME.fullmatch(name))]
    if (live := registry.live()) is None and any(found[1] == "live" for found in read):
        raise BDIError("no adapter is live; train one with --promote, or name a version")
    versions = [f[1] for f in read if f[1] not in ("base", "live") and ":" not in f[1]]
    bases = {v: registry.manifest(v).base for v in [*versions, live] if v}
    base, entered = base or next(iter(bases.values()), None), []
    for found in read:
        name, votes = live if live and found[1] == "live" else found[1], int(found[3] or 1)
        if ":" in name and votes > 1:
            raise BDIError(f"only a local planner can vote, and {name} is not one")
        if ":" in name:
            load: Callable[[], Any] = partial(lambda made: made, _chat_model(name))
        elif model := bases.get(name, base):
            load = partial(_local, model, registry, None if name == "base" else name, votes)
        else:
            raise BDIError("no adapter is live; name one, or give --base")
        manifest = registry.manifest(name) if name in bases else None
        entered.append(NamedPlanner(found[0], load, bool(found[2] or found[4]), manifest))
    if not entered:
        raise BDIError("name a planner, such as v0001")
    return entered


def _local(base: str, registry: Registry, version: str | None, votes: int) -> LocalPlanner:
    where: dict[str, Any] = {"registry": registry.location, "home": registry.home}
    planner = LocalPlanner(base, adapter=version, votes=votes, **where)
    planner.invoke("Hello", max_tokens=1)
    return planner


def _chat_model(name: str) -> Any:
    from langchain.chat_models import init_chat_model

    try:
        found = imported(name, "planner")
    except BDIError as error:
        try:
            return init_chat_model(name)
        except Exception as other:
            raise BDIError(f"{error}; as a provider's model: {str(other)[:200]}") from other
    return found if hasattr(found, "invoke") and not isinstance(found, type) else found()

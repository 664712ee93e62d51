"""Keeps a server's adapters loaded ahead of its callers."""

import logging
import threading
from collections.abc import Callable

from bdi_adapters.manifest import RolloutState
from bdi_adapters.registry import Registry
from bdi_adapters.serving import Serving
from bdi_plugin import Store
from bdi_plugin.extend import BDIError

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25


class Follower:
    """Follows the registry, and announces a version only once it is loaded.

    So no caller waits for a promotion: the previous version serves until the new one is ready.
    """

    def __init__(self, serving: Serving, store: Callable[[], Store]) -> None:
        self.serving, self._store = serving, store
        self.rollout = RolloutState()
        """The versions that callers should ask for."""
        self.failing = False
        """Whether an adapter is live, but neither it nor an earlier one can be loaded."""
        self._wanted = RolloutState()

    def is_awaited(self, version: str) -> bool:
        """Return whether the registry's rollout has this version, but it is not loaded yet."""
        wanted = self._wanted.live, self._wanted.canary and self._wanted.canary.version
        return version in wanted and version not in self.serving.loaded

    def refresh(self) -> None:
        self._wanted = wanted = self.serving.poll_rollout()
        live, canary = self._loaded(wanted.live), wanted.canary
        if canary and self._loaded(canary.version) == canary.version:
            self.serving.review_soon(self._store)
        else:
            canary = None
        if live != self.rollout.live:
            log.info("Serving %s from %s", live or "no adapter", self.serving.registry.location)
        self.failing = bool(wanted.live and not live)
        promoted = [live] if live else []
        self.rollout = wanted.model_copy(update={"promoted": promoted, "canary": canary})

    def _loaded(self, version: str | None) -> str | None:
        """Load a version or its fallback, and return which. `Serving` logs what fails."""
        try:
            manifest = self.serving.serve(version).manifest if version else None
        except BDIError:
            return None
        return manifest.version if manifest else None


class Followers:
    """A `Follower` for each agent of a registry, including those that appear later.

    Args:
        root: The default agent's registry.
        only: The one agent to serve, if not all.
        follow: Makes the follower of an agent's registry.
    """

    def __init__(
        self, root: Registry, only: str | None, follow: Callable[[Registry], Follower]
    ) -> None:
        self.root, self.only, self._follow = root, only, follow
        self.by_agent: dict[str, Follower] = {}
        self.stopping = threading.Event()

    def follow(self) -> None:
        """Refresh until `stopping` is set."""
        while not self.stopping.wait(_POLL_SECONDS):
            try:
                self.refresh()
            except Exception as error:
                log.warning("The registry cannot be followed: %s", error)
                self.stopping.wait(10)

    def refresh(self) -> None:
        """Refresh every agent, and then raise the first error, if there was one."""
        errors = []
        for name in ["", *self.root.agents()] if self.only is None else [self.only]:
            try:
                if name not in self.by_agent:
                    # The dict is replaced, because the event loop may be reading it.
                    self.by_agent = {**self.by_agent, name: self._follow(self.root.of_agent(name))}
                self.by_agent[name].refresh()
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]

    @property
    def live(self) -> list[str]:
        """The versions being served, each labelled with its agent."""
        rollouts = ((name, one.rollout) for name, one in self.by_agent.items())
        return [label(name, rollout.live) for name, rollout in rollouts if rollout.live]

    @property
    def failing(self) -> bool:
        """Whether some adapter is live, and no agent's can be loaded."""
        return not self.live and any(one.failing for one in self.by_agent.values())


def label(agent: str, version: str) -> str:
    return f"{agent}/{version}" if agent else version

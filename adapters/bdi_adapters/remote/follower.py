"""Keeps a server's adapters loaded ahead of its callers."""

import logging
import threading
from collections.abc import Callable

from bdi_adapters.manifest import RolloutState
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
        self.stopping = threading.Event()
        self._wanted = RolloutState()

    def is_awaited(self, version: str) -> bool:
        """Return whether the registry's rollout has this version, but it is not loaded yet."""
        wanted = self._wanted.live, self._wanted.canary and self._wanted.canary.version
        return version in wanted and version not in self.serving.loaded

    def follow(self) -> None:
        """Refresh until `stopping` is set."""
        while not self.stopping.wait(_POLL_SECONDS):
            try:
                self.refresh()
            except Exception as error:
                log.warning("The registry cannot be followed: %s", error)
                self.stopping.wait(10)

    def refresh(self) -> None:
        self._wanted = wanted = self.serving.poll_rollout()
        live, canary = self._loaded(wanted.live), wanted.canary
        if canary and self._loaded(canary.version) == canary.version:
            self.serving.review_soon(self._store)
        else:
            canary = None
        if live != self.rollout.live:
            log.info("Serving %s", live or "no adapter")
        self.failing = bool(wanted.live and not live)
        promoted = [live] if live else []
        self.rollout = RolloutState(number=wanted.number, promoted=promoted, canary=canary)

    def _loaded(self, version: str | None) -> str | None:
        """Load a version or its fallback, and return which. `Serving` logs what fails."""
        try:
            manifest = self.serving.serve(version).manifest if version else None
        except BDIError:
            return None
        return manifest.version if manifest else None

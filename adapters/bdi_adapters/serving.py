"""Keeps the served adapter versions loaded, and polls the registry for changes."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple, Protocol

from bdi_adapters.backend import Backend, Weights
from bdi_adapters.canary import is_chosen, review
from bdi_adapters.manifest import Manifest, RolloutState
from bdi_adapters.registry import Registry, fingerprint
from bdi_plugin import Store
from bdi_plugin.extend import BDIError, PlanningRequest, in_thread

log = logging.getLogger(__name__)

LIVE = "live"
GATE_BACKEND = "local"
_REMOTE_POLL_SECONDS = 0.5
_UNREADABLE_SECONDS = 30.0
_RETIRED_SECONDS = 30.0
_REFUSED_SECONDS = 60.0
_REVIEW_SECONDS = 2.0


class Served(NamedTuple):
    """A loaded version. A request that holds one finishes on it, even after a promotion."""

    backend: Backend
    manifest: Manifest | None


class Versions(Protocol):
    """Where a planner gets its adapters: a registry, or `bdi serve`."""

    rollout: RolloutState
    """The rollout as `version_for` last read it."""

    def version_for(self, planning: PlanningRequest | None) -> str | None: ...

    def serve(self, version: str | None) -> Served: ...


class Serving:
    """Chooses the version for each request, and loads and unloads versions.

    At most the live version, the canary and one that older runs still need stay loaded.
    """

    def __init__(
        self,
        base: str | None,
        registry: Registry,
        wanted: str | None,
        load: Callable[[Weights], Backend],
        backend_name: str = GATE_BACKEND,
    ) -> None:
        self.backend_name = backend_name
        self.base, self.registry, self.wanted, self.load = base, registry, wanted, load
        self.loaded: dict[str | None, Served] = {}
        self._used: dict[str | None, float] = {}
        self._refused: dict[str, float] = {}
        self.rollout, self._polled = RolloutState(), -_REMOTE_POLL_SECONDS
        self._review: Future[None] | None = None
        self._reviewed = 0.0
        self._loading, self._polling, self._lock = (threading.Lock() for _ in range(3))

    def version_for(self, planning: PlanningRequest | None) -> str | None:
        """Return the version that should serve a request. A run keeps its first version."""
        if self.wanted != LIVE:
            return self.wanted
        rollout = self.poll_rollout()
        if rollout.canary and planning and planning.store:
            self.review_soon(planning.store)
        return chosen_version(rollout, planning)

    def manifest(self, version: str) -> Manifest:
        """Return a version's manifest, with the thresholds that were measured on this back end."""
        manifest = self.registry.manifest(version)
        if measured := self.registry.recalibration(version, self.backend_name):
            return measured.applied(manifest)
        if self.backend_name != GATE_BACKEND and self.wanted == LIVE:
            log.warning(
                "The thresholds of %s were measured on the local back end, whose confidences "
                "may differ; run `bdi calibrate %s --backend %s`",
                *(version, version, self.backend_name),
            )
        return manifest

    def serve(self, version: str | None) -> Served:
        """Load a version, falling back to the last promoted one that loads if this one cannot."""
        if self.wanted != LIVE:
            return self.acquire(version)
        older = [*reversed(self.rollout.promoted)]
        for choice in [version, *older] if version else []:
            if time.monotonic() >= self._refused.get(choice, 0):
                try:
                    return self.acquire(choice)
                except Exception as error:
                    self._refused[choice] = time.monotonic() + _REFUSED_SECONDS
                    log.warning(
                        "Adapter %s failed to load; trying an earlier one: %s", choice, error
                    )
        if version and None not in self.loaded:
            raise BDIError(
                f"adapter {version} cannot be served, and no earlier one can; the log has the cause"
            )
        return self.acquire(None)

    def acquire(self, version: str | None) -> Served:
        """Return a version, loading it if needed, and unload retired versions."""
        if (served := self.loaded.get(version)) is None:
            with self._loading:
                if (served := self.loaded.get(version)) is None:
                    served = self._load_version(version)
                    with self._lock:
                        self.loaded[version], self._used[version] = served, time.monotonic()
        with self._lock:
            self._used[version] = now = time.monotonic()
            canary = self.rollout.canary
            current = {version, self.rollout.live, *([canary.version] if canary else [])}
            retired = sorted(self.loaded.keys() - current, key=lambda name: -self._used[name])
            for at, name in enumerate(retired):
                if at or now - self._used[name] > _RETIRED_SECONDS:
                    del self.loaded[name]
        return served

    def _load_version(self, version: str | None) -> Served:
        if version is None:
            if self.base is None:
                raise BDIError(
                    "no adapter is live, and LocalPlanner was given no base model; "
                    "promote one with `bdi adapters promote`, or pass `base`"
                )
            return Served(self.load(Weights(self.base)), None)
        manifest = self.manifest(version)
        if self.base is not None and not same_model(manifest.base, self.base):
            raise BDIError(f"adapter {version} is for {manifest.base}, not {self.base}")
        name, folder = f"bdi-{version}-{fingerprint(manifest)}", self.registry.fetch(manifest)
        weights = Weights(self.base or manifest.base, manifest.revision, folder, name)
        return Served(self.load(weights), manifest)

    def poll_rollout(self) -> RolloutState:
        # The lock makes requests wait for a poll in progress, so none uses a stale rollout.
        with self._polling:
            began = time.monotonic()
            if self.registry.storage.folder or began - self._polled >= _REMOTE_POLL_SECONDS:
                try:
                    self.rollout = self.registry.rollout()
                except Exception as error:
                    if not self.loaded:
                        raise
                    log.warning(
                        "The registry cannot be read, so the rollout is unchanged: %s", error
                    )
                    began = time.monotonic() + _UNREADABLE_SECONDS
                self._polled = began
            return self.rollout

    def review_soon(self, store: Callable[[], Store]) -> None:
        """Review the canary in a background thread, for at most a twentieth of the time."""

        def work() -> None:
            began = time.monotonic()
            try:
                review(self.registry, store())
            except Exception as error:
                log.warning("The canary cannot be reviewed: %s", error)
            self._reviewed = began + max(_REVIEW_SECONDS, 20 * (time.monotonic() - began))

        with self._lock:
            if time.monotonic() >= self._reviewed and (not self._review or self._review.done()):
                self._review = in_thread(work)


def chosen_version(rollout: RolloutState, planning: PlanningRequest | None) -> str | None:
    """Return the version for a request: its run's first, or else the canary or the live one."""
    if planning is None:
        return rollout.live
    run = planning.run
    if any(turn.kind in ("plan", "stage") for turn in run.turns):
        return run.adapter
    chosen = rollout.canary and is_chosen(rollout.canary, run) and not run.evaluation
    return rollout.canary.version if rollout.canary and chosen else rollout.live


def model_name(base: str) -> str:
    """Return a hub name unchanged, or a folder as an absolute path."""
    return str(Path(base).resolve()) if Path(base).is_dir() else base


def same_model(first: str, second: str) -> bool:
    return first == second or model_name(first) == model_name(second)

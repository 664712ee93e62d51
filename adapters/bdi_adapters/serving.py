"""Holds the version that is being served, and swaps it when another is promoted."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from bdi_adapters.backend import Backend
from bdi_adapters.registry import Manifest, Registry
from bdi_plugin.errors import BDIError

log = logging.getLogger(__name__)

LIVE = "live"
_SWAP_PATIENCE_SECONDS = 10.0


class Served(NamedTuple):
    """A request that has taken hold of one of these finishes on it, whatever is promoted."""

    backend: Backend
    manifest: Manifest | None


class Serving:
    """`load` takes an adapter's folder and its base model's revision."""

    def __init__(
        self,
        base: str,
        registry: Registry,
        wanted: str | None,
        load: Callable[[Path | None, str | None], Backend],
    ) -> None:
        self.base, self.registry, self.wanted, self.load = base, registry, wanted, load
        self._served: Served | None = None
        self._settled: object = object()
        self._swapping = threading.Lock()

    def current(self) -> Served:
        version = self._version()
        patience = -1 if self._served is None else _SWAP_PATIENCE_SECONDS
        if version != self._settled and self._swapping.acquire(timeout=patience):
            try:
                if (version := self._version()) != self._settled:
                    self._swap(version)
                    self._settled = version
            finally:
                self._swapping.release()
        assert self._served is not None
        return self._served

    def _version(self) -> str | None:
        if self.wanted != LIVE:
            return self.wanted
        try:
            return self.registry.live()
        except BDIError as error:
            log.warning("%s", error)
            return self._served.manifest.version if self._served and self._served.manifest else None

    def _swap(self, version: str | None) -> None:
        if version is not None:
            try:
                manifest = self.registry.verified(version)
                if not same_model(manifest.base, self.base):
                    raise BDIError(f"adapter {version} is for {manifest.base}, not {self.base}")
                self._served = Served(
                    self.load(self.registry.path(version), manifest.revision), manifest
                )
            except Exception as error:
                if self.wanted != LIVE:
                    raise
                log.warning(
                    "Adapter %s is refused, and what was serving goes on: %s", version, error
                )
        if version is None or self._served is None:
            self._served = Served(self.load(None, None), None)


def model_name(base: str) -> str:
    """A hub name as it is, or a folder in full."""
    return str(Path(base).resolve()) if Path(base).is_dir() else base


def same_model(first: str, second: str) -> bool:
    return model_name(first) == model_name(second)

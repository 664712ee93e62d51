"""The agent's way into the store. Whatever the database does, the agent goes on."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from pluggy import PluginManager

from bdi_plugin.catalog.dialects import Schema
from bdi_plugin.home import Location, home_path, store_location
from bdi_plugin.limits import Limits
from bdi_plugin.records.run import Run
from bdi_plugin.store.database import StoreError
from bdi_plugin.store.redaction import Redactor
from bdi_plugin.store.spool import Spool
from bdi_plugin.store.store import Store

log = logging.getLogger(__name__)

_REST_SECONDS = 5.0
_DRAINED_AT_ONCE = 20
_NOTHING: dict[str, Schema] = {}


class RunWriter:
    """After a failure the database is left alone for a few seconds, so that no run waits on it."""

    def __init__(
        self,
        store: Store | Location | None,
        home: Location | None,
        manager: PluginManager,
        plugins: Sequence[Any],
        limits: Limits,
    ) -> None:
        self._store = store if isinstance(store, Store) else None
        given = store._location if isinstance(store, Store) else store
        self._location = store_location(given, home)
        self._home = store._home if isinstance(store, Store) else home_path(home)
        self._plugins = plugins
        self._redact = Redactor(manager, [self._home], limits.result_bytes)
        self._spool = Spool(self._home, self._location)
        self._opening = threading.Lock()
        self._resting_until = 0.0
        self._drained = False

    def store(self) -> Store:
        """Raises `StoreError` while the database is down."""
        with self._opening:
            if time.monotonic() < self._resting_until:
                raise StoreError("the store failed a moment ago")
            if self._store is None:
                try:
                    self._store = Store(self._location, home=self._home, plugins=self._plugins)
                except Exception as error:
                    self._rest(error)
                    raise
            return self._store

    def write(self, run: Run, *, unscored: bool = False) -> Run:
        """Commit a run or spool it, and return it as redacted."""
        run = self._redact(run)
        try:
            store = self.store()
            store._write([run], unscored=unscored)
        except Exception as error:
            self._rest(error)
            self._spool.put(run)
            self._drained = False
            return run
        if not self._drained:
            with suppress(Exception):
                self._drained = self._spool.drain(
                    partial(store._write, unscored=unscored), _DRAINED_AT_ONCE
                )
        return run

    def resumed(self, run_id: str) -> None:
        with suppress(Exception):
            self.store()._mark_running(run_id)

    def learned(self, namespace: str) -> dict[str, Schema]:
        try:
            return self.store()._learned.of(namespace)
        except Exception as error:
            self._rest(error)
            return _NOTHING

    def _rest(self, error: Exception) -> None:
        if time.monotonic() >= self._resting_until:
            log.warning("%s. Runs are spooled in %s until it is back.", error, self._spool.folder)
            self._resting_until = time.monotonic() + _REST_SECONDS

"""Writes an agent's runs to the store, without letting a database failure stop the agent."""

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
    """Redacts and commits runs, and spools them while the database is down.

    After a failure it does not try the database for a few seconds, so that no run waits on it.
    """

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
        self._retry_at = 0.0
        self._drained = False

    def store(self) -> Store:
        """Return the store, opening it on first use. Raises `StoreError` while it is down."""
        with self._opening:
            if time.monotonic() < self._retry_at:
                raise StoreError("the store failed a moment ago, and will be retried in seconds")
            if self._store is None:
                try:
                    self._store = Store(self._location, home=self._home, plugins=self._plugins)
                except Exception as error:
                    self._back_off(error)
                    raise
            return self._store

    def write(self, run: Run, *, unscored: bool = False) -> Run:
        """Redact a run, commit it or else spool it, and return the redacted run."""
        run = self._redact(run)
        try:
            store = self.store()
            store._write([run], unscored=unscored)
        except Exception as error:
            self._back_off(error)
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
        """Mark a waiting run as running again, if the store can be reached."""
        with suppress(Exception):
            self.store()._mark_running(run_id)

    def learned(self, namespace: str) -> dict[str, Schema]:
        """Return the result schemas inferred for a namespace, or none if the store is down."""
        try:
            return self.store()._learned.of(namespace)
        except Exception as error:
            self._back_off(error)
            return _NOTHING

    def _back_off(self, error: Exception) -> None:
        if time.monotonic() >= self._retry_at:
            log.warning("%s. Runs are spooled in %s until it is back.", error, self._spool.folder)
            self._retry_at = time.monotonic() + _REST_SECONDS

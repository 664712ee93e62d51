"""Writes an agent's runs to the store, without letting the database stop or hold up the agent."""

import atexit
import importlib
import logging
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from lru import LRU
from pluggy import PluginManager

from bdi_plugin.catalog.dialects import Schema
from bdi_plugin.home import Location, home_path, store_location
from bdi_plugin.limits import Limits
from bdi_plugin.records.run import Run
from bdi_plugin.store.errors import RefusedError, StalledError, StoreError
from bdi_plugin.store.forks import reset_after_fork
from bdi_plugin.store.redaction import Redactor
from bdi_plugin.store.spool import Spool
from bdi_plugin.store.store import Store
from bdi_plugin.store.waiting import OPEN_SECONDS, READ_SECONDS, WRITE_SECONDS, Task, breaker_for

log = logging.getLogger(__name__)

T = TypeVar("T")

_REST_SECONDS = 5.0
_RECOVERY_SECONDS = 1.0
_DRAINED_AT_ONCE = 20
_NOTHING: dict[str, Schema] = {}


class RunWriter:
    """Redacts and commits runs, and spools them while the database is down or stalled.

    No method waits long for the database; `bdi_plugin.store.waiting` has the limits. A background
    thread writes the spooled runs once the database is back.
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
        self._writes = breaker_for(self._location, "writes")
        self._waited: LRU[str, float] = LRU(10_000)
        self._quiet_until: dict[str, float] = {}
        self._after_fork()
        reset_after_fork(self)
        if self._location.startswith("postgres"):
            with suppress(ImportError):  # The driver is slow to import, and no run should pay.
                importlib.import_module("bdi_plugin.store.postgres")

    def _after_fork(self) -> None:
        self._lock = threading.Lock()
        self._opening: Task[Store] | None = None
        self._recovering = False
        self._retry_at = 0.0
        self._drained = False

    def store(self) -> Store:
        """Return the store, opening it on first use.

        Raises:
            StoreError: The store cannot be opened, or its database is slow to answer. The opening
                goes on in the background.
        """
        if self._store is None:
            with self._lock:
                if self._opening is None or (self._opening.error and not self._resting):
                    self._opening = Task(self._open)
                opening = self._opening
            self._store = self._writes.result(opening, OPEN_SECONDS)
        return self._store

    def write(self, run: Run, *, unscored: bool = False) -> Run:
        """Redact a run, commit it or else spool it, and return the redacted run."""
        run = self._redact(run)
        try:
            store = self.store()
            self._in_time(run.id, partial(store._write, [run], unscored=unscored))
        except RefusedError as error:
            self._spool.set_aside(self._redact.with_shared(run), error)
        except Exception as error:
            self._keep(run, error)
        else:
            if run.finished and (self._recovering or not self._drained):
                self._spool.discard(run.id)
            if not self._drained:
                self._catch_up(store, run.id)
        return run

    def resumed(self, run_id: str) -> None:
        """Mark a waiting run as running again, if the store can be reached."""
        with suppress(Exception):
            self._in_time(run_id, partial(self.store()._runs.mark_running, run_id))

    def learned(self, namespace: str, agent: str = "") -> dict[str, Schema]:
        """Return a namespace's inferred result schemas: as last read, if the store is down."""
        shapes = None
        try:
            store = self.store()
            shapes, fresh = store._learned.cached(namespace, agent)
            if not fresh:
                reading = partial(store._learned.of, namespace, agent)
                shapes = store._reads.call(reading, READ_SECONDS)
        except Exception as error:
            self._warn("The shapes of tool results cannot be read: %s", error)
        return _NOTHING if shapes is None else shapes

    @property
    def _resting(self) -> bool:
        return time.monotonic() < self._retry_at

    def _open(self) -> Store:
        try:
            return Store(self._location, home=self._home, plugins=self._plugins)
        except Exception:
            self._retry_at = time.monotonic() + _REST_SECONDS
            raise

    def _in_time(self, run_id: str, write: Callable[[], T]) -> T:
        """Make a write for a run, within what is left of the time that the run may wait."""
        if self._resting:
            raise StoreError("the store failed a moment ago, and will be retried in seconds")
        waited, task = self._waited.get(run_id, 0.0), self._writes.start(write)
        try:
            return self._writes.result(task, WRITE_SECONDS - waited)
        except Exception as error:
            if not isinstance(error, RefusedError | StalledError):
                self._retry_at = time.monotonic() + _REST_SECONDS
            raise
        finally:
            if task.stalled:
                self._waited[run_id] = waited + task.stalled

    def _keep(self, run: Run, cause: Exception) -> None:
        if error := self._spool.put(self._redact.with_shared(run)):
            self._warn(
                "Runs are held only in memory, and are lost if this process is killed. "
                "The store failed (%s), and so did the disk (%s).",
                *(cause, error),
            )
        else:
            self._warn(
                "Runs are spooled in %s until the store is back: %s", self._spool.folder, cause
            )
        self._drained = False
        self._recover_later()

    def _catch_up(self, store: Store, run_id: str) -> None:
        """Write the first few spooled runs now that the store works, and the rest later."""
        self._drained = True
        if self._spool.in_memory or self._spool.paths():
            with suppress(Exception):
                if self._in_time(run_id, partial(store._drain, self._spool, _DRAINED_AT_ONCE)):
                    return
            self._recover_later()

    def _recover_later(self) -> None:
        with self._lock:
            atexit.unregister(self._at_exit)
            if self._spool.in_memory:
                atexit.register(self._at_exit)
            if not self._recovering:
                with suppress(RuntimeError):  # No thread can start while the interpreter exits.
                    Task(partial(_keep_recovering, weakref.ref(self)))
                    self._recovering = True

    def _recover(self) -> bool:
        """Try to empty the spool, and return whether nothing is left to do."""
        self._spool.flush()
        with suppress(Exception):
            if not (self._resting or self._writes.busy):
                self.store()._drain(self._spool)
                self._writes.reset()
        with self._lock:
            if not self._spool.in_memory:
                atexit.unregister(self._at_exit)
            self._recovering = bool(self._spool.in_memory or self._spool.paths())
            return not self._recovering

    def _at_exit(self) -> None:
        self._spool.flush()
        if self._spool.in_memory:
            with suppress(Exception):
                (self._store or self._open())._drain(self._spool)
        if lost := {run_id for run_id, _ in self._spool.in_memory}:
            log.error("%d runs are lost: neither the store nor the disk takes them", len(lost))

    def _warn(self, message: str, *values: object) -> None:
        """Log a warning, unless the same one was logged a moment ago."""
        now = time.monotonic()
        if now >= self._quiet_until.get(message, now):
            self._quiet_until[message] = now + _REST_SECONDS
            log.warning(message, *values)


def _keep_recovering(reference: weakref.ref[RunWriter]) -> None:
    """Retry until the spool is empty or the agent is gone."""
    while True:
        time.sleep(_RECOVERY_SECONDS)
        if (writer := reference()) is None or writer._recover():
            return
        del writer

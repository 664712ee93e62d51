"""Keeps the store usable in a process that forks, as gunicorn and daemons do.

A child has none of its parent's threads, and must use none of its connections. SQLite also keeps
its file locks in process-wide state, so a child that inherits any open connection believes that it
holds locks which it does not, and loses commits. Those connections are closed before each fork.
"""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import sqlalchemy as sa

_LONGEST_WAIT = 15.0


class ForkAware(Protocol):
    def _after_fork(self) -> None:
        """Replace the locks, threads and connections that belong to the parent."""


_AWARE: weakref.WeakSet[ForkAware] = weakref.WeakSet()


def reset_after_fork(owner: ForkAware) -> None:
    """Call `owner._after_fork()` in every child process, for as long as `owner` lives."""
    _AWARE.add(owner)


class _SQLiteConnections:
    """Counts the SQLite connections in use, so that a fork can wait until all can be closed."""

    def __init__(self) -> None:
        self.engines: weakref.WeakSet[sa.Engine] = weakref.WeakSet()
        self.inherited: set[sa.URL] = set()
        """The databases that a parent process could not close before it forked this one."""
        self._reset()

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._in_use: list[sa.Engine] = []
        self._forks = 0

    @contextmanager
    def using(self, engine: sa.Engine) -> Iterator[None]:
        with self._changed:
            while self._forks:
                self._changed.wait()
            self.engines.add(engine)
            self._in_use.append(engine)
        try:
            yield
        finally:
            with self._changed:
                self._in_use.remove(engine)
                self._changed.notify_all()

    def before_fork(self) -> None:
        with self._changed:
            self._forks += 1
            self._changed.wait_for(lambda: not self._in_use, _LONGEST_WAIT)
            for engine in list(self.engines):
                engine.dispose()

    def in_parent(self) -> None:
        with self._changed:
            self._forks -= 1
            self._changed.notify_all()

    def in_child(self) -> None:
        self.inherited.update(engine.url for engine in self._in_use)
        self._reset()
        for owner in list(_AWARE):
            owner._after_fork()


SQLITE = _SQLiteConnections()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=SQLITE.before_fork, after_in_parent=SQLITE.in_parent, after_in_child=SQLITE.in_child
    )

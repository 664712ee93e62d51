"""Bounds the time for which an agent waits on the database.

Each use of the database runs on another thread, which the agent can leave behind. Only the time in
which that thread does not compute counts as waiting, so a slow import is not taken for a stall.
"""

import queue
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

from bdi_plugin.store.errors import StalledError
from bdi_plugin.store.forks import reset_after_fork

T = TypeVar("T")

OPEN_SECONDS = 0.25
READ_SECONDS = 0.1
WRITE_SECONDS = 0.3
"""The time for all the writes of one run together."""

_SLICE = 0.025
_BUSY_SHARE = 0.04
_IDLE_SECONDS = 5.0


class Task(Generic[T]):
    """A function that runs on another thread. Any number of threads may wait for it."""

    def __init__(self, function: Callable[[], T]) -> None:
        self.done = False
        self.error: BaseException | None = None
        self.stalled = 0.0
        """The seconds for which the function has been seen to wait."""
        self._function: Callable[[], T] | None = function
        self._running = threading.Lock()
        self._running.acquire()
        self._sampled, self._cpu = time.monotonic(), 0.0
        self._clock: int | None = None
        _THREADS.start(self)

    def run(self, clock: int | None) -> None:
        """Call the function on this thread, whose CPU time `clock` measures."""
        self._cpu, self._clock = time.thread_time(), clock
        function, self._function = self._function, None
        try:
            assert function is not None
            self._value = function()
        except BaseException as error:
            self.error = error

    def finish(self) -> None:
        self.done = True
        self._running.release()

    def wait(self, seconds: float, *, counts: bool = True) -> bool:
        """Wait briefly, and return whether the task has neither ended nor stalled for `seconds`.

        Unless `counts`, this wait is not added to `stalled`.
        """
        if self.done or self.stalled > seconds:
            return False
        if self._running.acquire(timeout=_SLICE):
            self._running.release()
            return False
        now, cpu = time.monotonic(), self._cpu
        if self._clock is not None:
            with suppress(OSError):
                cpu = time.clock_gettime(self._clock)
        passed, used = now - self._sampled, cpu - self._cpu
        self._sampled, self._cpu = now, cpu
        if counts and used <= _BUSY_SHARE * passed:
            self.stalled += passed
        return True

    def result(self) -> T:
        """Return what the finished function returned, or raise what it raised."""
        if self.error is not None:
            raise self.error
        return self._value


class _Threads:
    """Daemon threads that are reused, and started on demand so that no task queues.

    `ThreadPoolExecutor` would not do: the interpreter waits for its threads before it exits.
    """

    def __init__(self) -> None:
        self._after_fork()
        reset_after_fork(self)

    def _after_fork(self) -> None:
        self._idle: list[queue.SimpleQueue[Task[Any]]] = []

    def start(self, task: Task[Any]) -> None:
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = queue.SimpleQueue()
            threading.Thread(
                target=self._serve, args=[inbox], name="bdi-store", daemon=True
            ).start()
        inbox.put(task)

    def _serve(self, inbox: queue.SimpleQueue[Task[Any]]) -> None:
        clock_of = getattr(time, "pthread_getcpuclockid", None)
        clock = clock_of(threading.get_ident()) if clock_of else None
        while True:
            try:
                task = inbox.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                # If the inbox is no longer idle, a task is on its way.
                with suppress(ValueError):
                    self._idle.remove(inbox)
                    return
                continue
            task.run(clock)
            self._idle.append(inbox)
            task.finish()
            del task


_THREADS = _Threads()


class Breaker:
    """A circuit breaker: once a task has stalled, nobody waits until the database answers again."""

    def __init__(self) -> None:
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        """Forget the tasks that stalled."""
        self._overdue: list[Task[Any]] = []

    _after_fork = reset

    @property
    def busy(self) -> bool:
        """Whether a task that stalled is still running."""
        return not all(task.done for task in self._overdue)

    @property
    def _tripped(self) -> bool:
        return any(not task.done or task.error for task in self._overdue)

    def start(self, function: Callable[[], T]) -> Task[T]:
        """Start a task, or raise `StalledError` if the last one to stall has not succeeded."""
        if not self._tripped:
            return Task(function)
        if not self.busy:
            self._overdue = [Task(function)]  # Nobody waits for it, but its success ends the stall.
        raise StalledError("the store has stopped answering")

    def result(self, task: Task[T], seconds: float) -> T:
        """Return a task's result, or raise `StalledError` once it has stalled for `seconds`."""
        while task.wait(0 if self._tripped else max(seconds, 0)):
            pass
        if task.done:
            return task.result()
        if task not in self._overdue:
            self._overdue = [*(one for one in self._overdue if not one.done), task]
        raise StalledError("the store has stopped answering")

    def call(self, function: Callable[[], T], seconds: float) -> T:
        """Return `function()`, or raise `StalledError` once it has stalled for `seconds`."""
        return self.result(self.start(function), seconds)


_BREAKERS: weakref.WeakValueDictionary[tuple[str, str], Breaker] = weakref.WeakValueDictionary()


def breaker_for(location: str, use: str) -> Breaker:
    """Return the breaker that every agent of this process shares for one use of one store."""
    return _BREAKERS.setdefault((location, use), Breaker())

"""Chooses a `llama-server` slot for each request, since each slot caches one prompt."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Slots:
    """Gives a conversation the slot that it had, or else the one that has been idle longest."""

    def __init__(self, count: int) -> None:
        self._idle: dict[int, tuple[str | None, str]] = dict.fromkeys(range(count), (None, ""))
        self._freed = threading.Condition()

    @contextmanager
    def taken(self, namespace: str, thread: str) -> Iterator[tuple[int, bool]]:
        """Yield a slot, and whether its cache may be used because it is the same tenant's."""
        with self._freed:
            self._freed.wait_for(lambda: self._idle)
            own = [slot for slot, last in self._idle.items() if last == (namespace, thread)]
            slot = [*own, *self._idle][0]
            tenant, _ = self._idle.pop(slot)
        try:
            yield slot, tenant == namespace
            tenant = namespace
        except BaseException:
            tenant = None
            raise
        finally:
            with self._freed:
                self._idle[slot] = tenant, thread
                self._freed.notify()

"""Lets one autopilot at a time work for an agent in a home."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from bdi_adapters.registry import Registry
from bdi_adapters.storage import create_file
from bdi_plugin.extend import new_id


@contextmanager
def holding(registry: Registry) -> Iterator[str | None]:
    """Yield the home's id while holding its lock, or None if another process has the lock.

    The system releases the lock when its process dies. So whoever gets it, and finds a claim with
    this id, knows that the claim's training was killed.
    """
    place = registry.home / "locks" / hashlib.sha256(registry.location.encode()).hexdigest()[:12]
    if not place.exists():
        with suppress(FileExistsError):
            create_file(place, new_id().encode())
    try:
        held = FileLock(place.with_suffix(".lock")).acquire(timeout=0)
    except Timeout:
        yield None
        return
    with held:
        yield place.read_text("ascii")

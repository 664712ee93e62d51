"""A circuit breaker, so that callers wait only once for a server that does not work."""

import logging
import math
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress

import httpx

from bdi_plugin.extend import BDIError, reset_after_fork

log = logging.getLogger(__name__)

_FIRST_PAUSE, _PROBE_SECONDS, _LONGEST_PAUSE = 0.25, 1.0, 16.0
_RELAPSE_SECONDS = 60.0


class Breaker:
    """Leaves a server out from a failure until a probe, which no caller waits for, succeeds."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._after_fork()
        reset_after_fork(self)

    def _after_fork(self) -> None:
        self._lock = threading.Lock()
        self._probe: Callable[[], object] | None = None
        self._cause, self._pause, self._recovered = "", _FIRST_PAUSE, -math.inf

    def check(self) -> None:
        """Raise `BDIError` while the server is left out."""
        if self._probe is not None:
            raise BDIError(f"it is left out until it recovers ({self._cause})")

    def trip(self, error: httpx.HTTPError, probe: Callable[[], object]) -> None:
        """Leave the server out until `probe` returns without an `httpx.HTTPError`."""
        with self._lock:
            if self._probe is not None:
                return
            log.warning("%s is left out until it recovers: %r", self.url, error)
            # A server can pass the probe and still be too slow for real requests.
            soon = time.monotonic() - self._recovered < _RELAPSE_SECONDS
            relapsed = soon and isinstance(error, httpx.TimeoutException)
            self._pause = min(8 * self._pause, _LONGEST_PAUSE) if relapsed else _FIRST_PAUSE
            self._probe, self._cause = probe, repr(error)
        given = weakref.ref(self), self._pause
        threading.Thread(target=_keep_probing, args=given, name="bdi-probe", daemon=True).start()

    def try_to_recover(self) -> bool:
        with suppress(httpx.HTTPError):
            if self._probe is not None:
                self._probe()
            log.info("%s has recovered", self.url)
            self._recovered, self._probe = time.monotonic(), None
        return self._probe is None


def _keep_probing(weak: weakref.ref[Breaker], pause: float) -> None:
    """Probe until the server is back, or nothing uses its breaker any more."""
    time.sleep(pause)
    while (breaker := weak()) and not breaker.try_to_recover():
        del breaker
        time.sleep(_PROBE_SECONDS)

"""Sends a request to the first server that works, and waits only once for one that does not."""

import json
import logging
import threading
import time
import weakref
from collections.abc import Sequence
from concurrent.futures import Future, wait
from typing import Any

import httpx

from bdi_adapters.affinity import in_order
from bdi_plugin.extend import BDIError, in_thread, reset_after_fork

log = logging.getLogger(__name__)

_QUIET_SECONDS, _HEALTH_SECONDS = 0.25, 1.0
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.25, 8.0


class Pool:
    """The servers of one planner. It is used from many threads at once."""

    def __init__(self, urls: Sequence[str], token: str | None, timeout: float) -> None:
        self._servers = {url: _Server(url, token, timeout) for url in urls}

    def ask(self, key: str, path: str, body: Any = None) -> Any:
        """GET a path, or POST `body` to it, on the first of the key's servers that answers."""
        # The escapes keep a lone surrogate in a user's text from failing to encode.
        content, causes = None if body is None else json.dumps(body).encode(), []
        for url in in_order(self._servers, key):
            try:
                response = self._servers[url].ask(path, content)
                if response.is_success:
                    return response.json()
                causes.append(f"{url} answered {response.status_code}: {response.text[:300]}")
            except (httpx.HTTPError, ValueError, BDIError) as error:
                causes.append(f"{url}: {error}")
        raise BDIError(f"no planner server can take the request; {'; '.join(causes)}")


class _Server:
    """One server, behind a circuit breaker.

    A request that fails opens the breaker. That same request is then tried again in the
    background, so no caller ever waits to learn whether the server is back, and a server that
    answers `/health` but is too slow to plan stays out.
    """

    def __init__(self, url: str, token: str | None, timeout: float) -> None:
        self.url, self._timeout = url, timeout
        self._headers = {"Content-Type": "application/json"}
        self._headers |= {"Authorization": f"Bearer {token}"} if token else {}
        self._after_fork()
        reset_after_fork(self)

    def _after_fork(self) -> None:
        self._client = httpx.Client(
            headers=self._headers,
            timeout=httpx.Timeout(self._timeout, connect=_HEALTH_SECONDS),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=64),
            trust_env=self.url.startswith("https:"),
        )
        weakref.finalize(self, self._client.close)
        self._lock, self._heard = threading.Lock(), 0.0
        self._failed: tuple[str, bytes | None] | None = None
        self._cause, self._retry_at, self._pause = "", 0.0, _FIRST_RETRY_SECONDS
        self._retrying: Future[None] | None = None
        self._probing: Future[httpx.Response] | None = None

    def ask(self, path: str, content: bytes | None) -> httpx.Response:
        if self._failed:
            self._retry_soon()
            raise BDIError(f"it is left out until it recovers ({self._cause})")
        try:
            return self._watched(in_thread(lambda: self._send(path, content)))
        except httpx.HTTPError as error:
            with self._lock:
                if not self._failed:
                    log.warning("%s is left out until it recovers: %r", self.url, error)
                    self._failed, self._cause = (path, content), repr(error)
                    self._pause = _FIRST_RETRY_SECONDS
                    self._retry_at = time.monotonic() + self._pause
            raise

    def _send(self, path: str, content: bytes | None = None, **options: Any) -> httpx.Response:
        method = "GET" if content is None else "POST"
        response = self._client.request(method, self.url + path, content=content, **options)
        self._heard = time.monotonic()
        return response

    def _watched(self, reply: Future[httpx.Response]) -> httpx.Response:
        """Wait for a reply, but only for as long as the server shows that it is alive."""
        deadline = time.monotonic() + self._timeout
        while not wait([reply], min(_QUIET_SECONDS, deadline - time.monotonic())).done:
            if time.monotonic() >= deadline:
                raise httpx.ReadTimeout(f"no reply in {self._timeout:g} s")
            if time.monotonic() - self._heard >= _QUIET_SECONDS:
                either = [reply, probe := self._probe()]
                wait(either, deadline - time.monotonic(), "FIRST_COMPLETED")
                # A server that is draining refuses connections, but still replies.
                if probe.done() and isinstance(probe.exception(), httpx.TimeoutException):
                    raise httpx.ReadTimeout(f"no reply from /health in {_HEALTH_SECONDS:g} s")
        return reply.result()

    def _probe(self) -> Future[httpx.Response]:
        with self._lock:
            if self._probing is None or self._probing.done():
                self._probing = in_thread(lambda: self._send("/health", timeout=_HEALTH_SECONDS))
            return self._probing

    def _retry_soon(self) -> None:
        def retry(failed: tuple[str, bytes | None]) -> None:
            try:
                self._send(*failed)
            except httpx.HTTPError:
                self._pause = min(2 * self._pause, _LAST_RETRY_SECONDS)
                self._retry_at = time.monotonic() + self._pause
            else:
                log.info("%s has recovered", self.url)
                self._failed = None

        with self._lock:
            idle = self._retrying is None or self._retrying.done()
            if (failed := self._failed) and idle and time.monotonic() >= self._retry_at:
                self._retrying = in_thread(lambda: retry(failed))

"""Sends a request to the first server that works, and waits only once for one that does not."""

import json
import threading
import time
import weakref
from collections.abc import Sequence
from concurrent.futures import Future, wait
from typing import Any

import httpx

from bdi_adapters.affinity import in_order
from bdi_adapters.breaker import Breaker
from bdi_plugin.extend import BDIError, in_thread, reset_after_fork

_QUIET_SECONDS, _HEALTH_SECONDS = 0.25, 1.0


class _TooSlowError(httpx.ReadTimeout):
    """The server is alive, but has not replied in time."""


class Pool:
    """The servers of one planner. It is used from many threads at once."""

    def __init__(self, urls: Sequence[str], token: str | None, timeout: float) -> None:
        self._servers = {url: _Server(url, token, timeout) for url in urls}

    def ask(self, key: str, path: str, body: Any = None, trial: Any = None) -> Any:
        """GET a path, or POST `body` to it, on the first of the key's servers that answers.

        `trial` is a small body, with which a server that fails is probed until it is back.
        """
        causes = []
        for url in in_order(self._servers, key):
            try:
                response = self._servers[url].ask(path, body, trial)
                if response.is_success:
                    return response.json()
                causes.append(f"{url} answered {response.status_code}: {response.text[:300]}")
            except (httpx.HTTPError, ValueError, BDIError) as error:
                causes.append(f"{url}: {error}")
                # The caller has waited long enough, and the request may be what is slow.
                if isinstance(error, _TooSlowError):
                    break
        raise BDIError(f"no planner server can take the request; {'; '.join(causes)}")


class _Server:
    """One server, behind a circuit breaker."""

    def __init__(self, url: str, token: str | None, timeout: float) -> None:
        self.url, self._timeout, self._breaker = url, timeout, Breaker(url)
        self._headers = {"Content-Type": "application/json"}
        self._headers |= {"Authorization": f"Bearer {token}"} if token else {}
        self._after_fork()
        reset_after_fork(self)

    def _after_fork(self) -> None:
        self._client = httpx.Client(
            headers=self._headers,
            timeout=httpx.Timeout(self._timeout + _QUIET_SECONDS, connect=_HEALTH_SECONDS),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=64),
            trust_env=self.url.startswith("https:"),
        )
        weakref.finalize(self, self._client.close)
        self._lock, self._heard = threading.Lock(), 0.0
        self._probing: Future[httpx.Response] | None = None

    def ask(self, path: str, body: Any, trial: Any) -> httpx.Response:
        self._breaker.check()
        try:
            return self._watched(in_thread(lambda: self._send(path, body)))
        except httpx.HTTPError as error:
            self._breaker.trip(error, lambda: self._send(path, trial))
            raise

    def _send(self, path: str, body: Any = None, **options: Any) -> httpx.Response:
        # The escapes keep a lone surrogate in a user's text from failing to encode.
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        response = self._client.request(method, self.url + path, content=content, **options)
        self._heard = time.monotonic()
        return response

    def _watched(self, reply: Future[httpx.Response]) -> httpx.Response:
        """Wait for a reply, but only for as long as the server shows that it is alive."""
        deadline = time.monotonic() + self._timeout
        while not wait([reply], min(_QUIET_SECONDS, deadline - time.monotonic())).done:
            if time.monotonic() >= deadline:
                raise _TooSlowError(f"no reply in {self._timeout:g} s")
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

"""The `remote` back end, which plans on `bdi serve` and needs neither torch nor the registry."""

import math
import os
import time
from collections.abc import Sequence
from concurrent.futures import Future
from functools import lru_cache
from urllib.parse import quote, urlsplit

from bdi_adapters.affinity import thread_key
from bdi_adapters.backend import Completion, Request
from bdi_adapters.manifest import Manifest, RolloutState, readable
from bdi_adapters.remote.pool import Pool
from bdi_adapters.remote.protocol import TOKEN_VARIABLE, Completing, Prompt
from bdi_adapters.serving import LIVE, Served, chosen_version
from bdi_plugin.extend import BDIError, PlanningRequest

_POLL_SECONDS = 0.5


class RemoteServing:
    """Stands in for `Serving`, with the rollout and the manifests that the servers have.

    Args:
        wanted: "live", or a version to pin.
        urls: The servers' addresses. They must all serve one registry.
        token: The servers' token. By default, the variable BDI_SERVE_TOKEN.
        timeout: The seconds to wait for a server that is alive but has not replied.

    Raises:
        BDIError: An option is invalid.
    """

    def __init__(
        self,
        wanted: str | None,
        *,
        urls: Sequence[str] | str,
        token: str | None = None,
        timeout: float = 5.0,
    ) -> None:
        listed = [url.rstrip("/") for url in ([urls] if isinstance(urls, str) else urls)]
        if not listed or any(urlsplit(url).scheme not in ("http", "https") for url in listed):
            raise BDIError(f"`urls` takes addresses such as http://127.0.0.1:8077, not {urls!r}")
        if not 0 < timeout < math.inf:
            raise BDIError(f"`timeout` must be a positive number of seconds, not {timeout!r}")
        self.wanted = wanted
        self._pool = pool = Pool(listed, token or os.environ.get(TOKEN_VARIABLE), timeout)
        self._rollout, self._polled = RolloutState(), -math.inf

        @lru_cache(maxsize=4)
        def served(version: str) -> Served:
            given = pool.ask("", f"/v1/adapters/{quote(version, safe='')}")
            manifest = readable(Manifest.model_validate(given), f"adapter {version}")
            return Served(_Remote(pool, manifest), manifest)

        self._served = served

    def version_for(self, planning: PlanningRequest | None) -> str | None:
        if self.wanted != LIVE:
            return self.wanted
        if time.monotonic() - self._polled >= _POLL_SECONDS:
            given = self._pool.ask(thread_key(planning), "/v1/rollout")
            rollout = RolloutState.model_validate(given)
            if rollout != self._rollout:
                self._served.cache_clear()
            self._rollout, self._polled = rollout, time.monotonic()
        return chosen_version(self._rollout, planning)

    def serve(self, version: str | None) -> Served:
        if version is None:
            raise BDIError("no adapter is live on the server; see `bdi adapters list`")
        return self._served(version)


class _Remote:
    def __init__(self, pool: Pool, manifest: Manifest) -> None:
        self.pool, self.version = pool, manifest.version

    def complete(self, request: Request) -> Future[Completion]:
        return self.complete_all([request])[0]

    def complete_all(self, requests: Sequence[Request]) -> list[Future[Completion]]:
        body = Completing(version=self.version, prompts=list(map(Prompt.of, requests)))
        replies = self.pool.ask(requests[0].thread, "/v1/complete", body.model_dump())
        futures = [Future[Completion]() for _ in requests]
        for future, reply in zip(futures, replies, strict=True):
            future.set_result(Completion(*(reply[name] for name in Completion._fields)))
        return futures

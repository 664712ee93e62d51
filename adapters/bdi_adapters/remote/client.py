"""The `remote` back end, which plans on `bdi serve` and needs neither torch nor the registry."""

import math
import os
import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple
from urllib.parse import quote

from pydantic import HttpUrl, TypeAdapter, ValidationError

from bdi_adapters.affinity import thread_key
from bdi_adapters.backend import Completion, Request
from bdi_adapters.manifest import Manifest, RolloutState, readable
from bdi_adapters.remote.pool import Pool
from bdi_adapters.remote.protocol import TOKEN_VARIABLE, Completing, Prompt, clean_token
from bdi_adapters.serving import LIVE, Served, chosen_version
from bdi_plugin.extend import BDIError, PlanningRequest

_POLL_SECONDS = 0.5
# A version's thresholds change when it is calibrated, or when a server changes its back end.
_MANIFEST_SECONDS = 2.0
_MOST_MANIFESTS = 4
_URLS = TypeAdapter(list[HttpUrl])


class _Fetched(NamedTuple):
    at: float
    given: Any
    served: Served


class RemoteServing:
    """Stands in for `Serving`, with the rollout and the manifests that the servers have.

    Args:
        wanted: "live", or a version to pin.
        agent: The agent whose adapters to use, or "" for the default one.
        urls: The servers' addresses. They must all serve one registry, on one back end.
        token: The servers' token. By default, the variable BDI_SERVE_TOKEN.
        timeout: The seconds to wait for a server that is alive but has not replied.

    Raises:
        BDIError: An option is invalid.
    """

    def __init__(
        self,
        wanted: str | None,
        agent: str = "",
        /,
        *,
        urls: Sequence[str] | str,
        token: str | None = None,
        timeout: float = 5.0,
    ) -> None:
        listed = [urls] if isinstance(urls, str) else urls
        try:
            addresses = [str(url).rstrip("/") for url in _URLS.validate_python(listed)]
        except ValidationError:
            addresses = []
        if not addresses:
            raise BDIError(f"`urls` takes addresses such as http://127.0.0.1:8077, not {urls!r}")
        if not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
            raise BDIError(f"`timeout` must be a positive number of seconds, not {timeout!r}")
        self.wanted, self._agent = wanted, agent
        self._pool = Pool(addresses, clean_token(token or os.environ.get(TOKEN_VARIABLE)), timeout)
        self.rollout, self._polled = RolloutState(), -math.inf
        self._fetched: dict[str, _Fetched] = {}

    def version_for(self, planning: PlanningRequest | None) -> str | None:
        if self.wanted != LIVE:
            return self.wanted
        if time.monotonic() - self._polled >= _POLL_SECONDS:
            given = self._pool.ask(thread_key(planning), f"/v1/rollout?agent={self._agent}")
            self.rollout, self._polled = RolloutState.model_validate(given), time.monotonic()
        return chosen_version(self.rollout, planning)

    def serve(self, version: str | None) -> Served:
        if self.wanted is None:
            raise BDIError("`bdi serve` runs only adapters, so `adapter` cannot be None")
        if version is None:
            raise BDIError("no adapter is live on the server; see `bdi adapters list`")
        known = self._fetched.get(version)
        if known and time.monotonic() - known.at < _MANIFEST_SECONDS:
            return known.served
        given = self._pool.ask("", f"/v1/adapters/{quote(version, safe='')}?agent={self._agent}")
        if known and known.given == given:
            served = known.served
        else:
            manifest = readable(Manifest.model_validate(given), f"adapter {version}")
            served = Served(_Remote(self._pool, self._agent, manifest.version), manifest)
        others = [one for one in self._fetched.items() if one[0] != version][1 - _MOST_MANIFESTS :]
        self._fetched = {**dict(others), version: _Fetched(time.monotonic(), given, served)}
        return served


class _Remote:
    def __init__(self, pool: Pool, agent: str, version: str) -> None:
        self.pool, self.adapter = pool, {"agent": agent, "version": version}
        self.trial = {**self.adapter, "prompts": [{"opening": "Hi", "max_tokens": 1}]}

    def complete(self, request: Request) -> Future[Completion]:
        return self.complete_all([request])[0]

    def complete_all(self, requests: Sequence[Request]) -> list[Future[Completion]]:
        body = Completing(**self.adapter, prompts=list(map(Prompt.of, requests)))
        replies = self.pool.ask(requests[0].thread, "/v1/complete", body.model_dump(), self.trial)
        futures = [Future[Completion]() for _ in requests]
        for future, reply in zip(futures, replies, strict=True):
            future.set_result(Completion(*(reply[name] for name in Completion._fields)))
        return futures

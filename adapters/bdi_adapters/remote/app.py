"""The routes of `bdi serve`."""

import asyncio
import json
import secrets
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from bdi_adapters.backend import Completion, complete_all
from bdi_adapters.listening import is_loopback
from bdi_adapters.manifest import RolloutState
from bdi_adapters.remote.follower import Follower, Followers, label
from bdi_adapters.remote.protocol import MOST_BYTES, Completing
from bdi_plugin.extend import BDIError


class PlannerApp:
    """The server's state, which only the event loop's thread changes."""

    def __init__(self, followers: Followers, token: str | None, most_pending: int) -> None:
        self.followers, self.token, self.most_pending = followers, token, most_pending
        self.pending = 0
        self.registry = own = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=own)
        own.register(self)
        self.requests = prometheus.Counter(
            "bdi_requests", "Requests to complete, by HTTP status.", ["status"], registry=own
        )
        self.seconds = prometheus.Histogram(
            "bdi_request_seconds", "The time to complete a request.", ["adapter"], registry=own
        )
        self.tokens = prometheus.Counter(
            "bdi_tokens", "Tokens in prompts and completions.", ["adapter", "kind"], registry=own
        )

    def asgi(self) -> Starlette:
        routes = [
            Route("/health", self.health),
            Route("/metrics", self.guarded(self.metrics)),
            Route("/v1/rollout", self.guarded(self.rollout)),
            Route("/v1/adapters/{version}", self.guarded(self.manifest)),
            Route("/v1/complete", self.guarded(self.counted), methods=["POST"]),
        ]
        return Starlette(routes=routes)

    def guarded(self, route: Callable[[Request], Any]) -> Callable[[Request], Any]:
        """Ask for the token. With none, refuse what a web page could send to loopback."""

        async def guard(request: Request) -> Any:
            headers = request.headers
            if self.token:
                given, wanted = headers.get("authorization", ""), f"Bearer {self.token}"
                if not secrets.compare_digest(given.encode("latin-1"), wanted.encode()):
                    raise HTTPException(401, "the token is missing or wrong")
            elif "origin" in headers or not is_loopback(headers.get("host", "")):
                raise HTTPException(403, "call the server at localhost, or give it a --token")
            return await route(request)

        return guard

    def _follower(self, agent: str) -> Follower:
        if (follower := self.followers.by_agent.get(agent)) is None:
            raise HTTPException(404, f"this server has no adapters of the agent {agent!r}")
        return follower

    async def health(self, request: Request) -> Response:
        status, code = ("failing", 503) if self.followers.failing else ("ok", 200)
        live = {name: one.rollout.live for name, one in self.followers.by_agent.items()}
        return JSONResponse({"status": status, "live": live.pop("", None), "agents": live}, code)

    async def metrics(self, request: Request) -> Response:
        text = prometheus.generate_latest(self.registry)
        return Response(text, media_type=prometheus.CONTENT_TYPE_LATEST)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield GaugeMetricFamily("bdi_pending", "Completions queued or under way.", self.pending)
        served = GaugeMetricFamily(
            "bdi_adapter", "The versions served.", labels=["adapter", "role"]
        )
        for agent, follower in self.followers.by_agent.items():
            rollout = follower.rollout
            roles = {"live": rollout.live, "canary": rollout.canary and rollout.canary.version}
            for role, version in roles.items():
                if version:
                    served.add_metric([label(agent, version), role], 1)
        yield served

    async def rollout(self, request: Request) -> Response:
        agent = request.query_params.get("agent", "")
        if self.followers.only is None and agent not in self.followers.by_agent:
            return JSONResponse(RolloutState().model_dump(mode="json"))
        if (follower := self._follower(agent)).failing:
            raise HTTPException(503, "the live adapter cannot be loaded; the server's log says why")
        return JSONResponse(follower.rollout.model_dump(mode="json"))

    async def manifest(self, request: Request) -> Response:
        serving = self._follower(request.query_params.get("agent", "")).serving
        try:
            found = await asyncio.to_thread(serving.manifest, request.path_params["version"])
        except BDIError as error:
            raise HTTPException(404, str(error)) from error
        text = found.model_dump_json(exclude={"runs", "gate", "settings"})
        return Response(text, media_type="application/json")

    async def counted(self, request: Request) -> Response:
        status = 500
        try:
            response = await self.complete(request)
            status = 200
            return response
        except HTTPException as error:
            status = error.status_code
            raise
        finally:
            self.requests.labels(status).inc()

    async def complete(self, request: Request) -> Response:
        began, asked = time.monotonic(), await _read(request)
        if self.pending and self.pending + len(asked.prompts) > self.most_pending:
            raise HTTPException(503, "the queue is full", {"Retry-After": "1"})
        if self._follower(asked.agent).is_awaited(asked.version):
            raise HTTPException(503, f"{asked.version} is not loaded yet", {"Retry-After": "1"})
        self.pending += len(asked.prompts)
        try:
            futures = await asyncio.to_thread(self._submit, asked)
            made = await _unless_abandoned(futures, request)
        except (BDIError, ValueError) as error:
            raise HTTPException(400, str(error)) from error
        finally:
            self.pending -= len(asked.prompts)
        adapter = label(asked.agent, asked.version)
        self.seconds.labels(adapter).observe(time.monotonic() - began)
        for one in made:
            self.tokens.labels(adapter, "prompt").inc(one.prompt_tokens)
            self.tokens.labels(adapter, "completion").inc(len(one.token_ids))
        return JSONResponse([one._asdict() for one in made])

    def _submit(self, asked: Completing) -> list[Future[Completion]]:
        backend = self._follower(asked.agent).serving.acquire(asked.version).backend
        return complete_all(backend, [prompt.request() for prompt in asked.prompts])


async def _unless_abandoned(futures: list[Future[Completion]], request: Request) -> list[Any]:
    """Wait for completions, and cancel them if the caller hangs up first."""
    making = asyncio.gather(*map(asyncio.wrap_future, futures), return_exceptions=True)
    leaving = asyncio.ensure_future(request.receive())
    either: list[asyncio.Future[Any]] = [making, leaving]
    try:
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not making.done():
            raise HTTPException(499, "the caller has gone")
        return [future.result() for future in futures]
    finally:
        leaving.cancel()
        for future in futures:
            future.cancel()


async def _read(request: Request) -> Completing:
    if "content-length" not in request.headers:
        raise HTTPException(411, "the request needs a Content-Length")
    if int(request.headers["content-length"]) > MOST_BYTES:
        raise HTTPException(413, f"the request is larger than {MOST_BYTES:,} bytes")
    try:
        return Completing.model_validate(json.loads(await request.body()))
    except ValidationError as error:
        fault = error.errors()[0]
        raise HTTPException(400, f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"the body is not JSON: {error}") from None

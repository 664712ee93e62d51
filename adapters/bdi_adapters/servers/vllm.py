"""The `vllm` back end: replicas that load adapters through their run-time LoRA routes."""

import itertools
import logging
import math
import weakref
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import closing, suppress

import httpx

from bdi_adapters.backend import Completion, Request, Weights
from bdi_adapters.tokens import tokens_of
from bdi_plugin.extend import BDIError, in_thread

log = logging.getLogger(__name__)


class Replicas:
    """Sends requests to vLLM replicas round-robin, and skips any replica that is down.

    Args:
        weights: The base model and the adapter to load.
        urls: Each replica's own address. A load balancer would load the adapter on only one.
        model: The name that the base model is served under, if not its own.
        folder: The registry's path on the replicas, if it differs from the path here.
        api_key: The bearer token that the replicas expect.
        timeout: The seconds to wait for a reply.

    Raises:
        BDIError: Every replica refused to load the adapter.
    """

    def __init__(
        self,
        weights: Weights,
        *,
        urls: Sequence[str] | str,
        model: str | None = None,
        folder: str | None = None,
        api_key: str | None = None,
        timeout: float = 60.0,
    ) -> None:
        listed = [urls] if isinstance(urls, str) else urls
        self.urls = [url.rstrip("/").removesuffix("/v1") + "/v1" for url in listed]
        self.name = weights.name or model or weights.base
        self.tokens = tokens_of(weights.base, weights.revision)
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self.client = httpx.Client(headers=headers, timeout=httpx.Timeout(timeout, connect=3))
        adapter = weights.adapter
        self.path = adapter and (f"{folder}/{adapter.name}" if folder else str(adapter))
        self._turns = itertools.count()
        weakref.finalize(
            self, _release, self.client, self.urls * bool(adapter), self.name
        ).atexit = False
        refusals = []
        for url in self.urls if adapter else ():
            try:
                self._load(url)
            except (httpx.HTTPError, BDIError) as error:
                log.warning(
                    "%s did not load %s, so a later request will retry: %s", url, self.name, error
                )
                refusals += [error] if isinstance(error, BDIError) else []
        if refusals and len(refusals) == len(self.urls):
            raise refusals[0]

    def complete(self, request: Request) -> Future[Completion]:
        return in_thread(lambda: self._complete(request))

    def _complete(self, request: Request) -> Completion:
        prompt = self.tokens.prompt(request.chat, request.opening)
        first, cause = next(self._turns), "`urls` is empty"
        body = {
            "model": self.name,
            "prompt": prompt,
            "max_tokens": request.max_tokens,
            "temperature": request.temperature,
            "seed": request.seed,
            "logprobs": 0,
            "return_token_ids": True,
            **({} if request.chat else {"stop": ["\n"]}),
        }
        for turn in range(first, first + len(self.urls)):
            url = self.urls[turn % len(self.urls)]
            try:
                response = self.client.post(f"{url}/completions", json=body)
                if response.status_code == 404 and self.path:
                    # The replica has restarted, or another process has unloaded this version.
                    self._load(url)
                    response = self.client.post(f"{url}/completions", json=body)
                choice = response.raise_for_status().json()["choices"][0]
            except (httpx.HTTPError, BDIError) as error:
                cause = str(error)
                continue
            logprobs, ids = choice["logprobs"]["token_logprobs"], choice.get("token_ids") or []
            cut_off, confidence = choice["finish_reason"] == "length", math.exp(sum(logprobs))
            return Completion(choice["text"], ids, logprobs, confidence, len(prompt), cut_off)
        raise BDIError(f"no vLLM replica answered: {cause}")

    def _load(self, url: str) -> None:
        body = {"lora_name": self.name, "lora_path": self.path}
        response = self.client.post(f"{url}/load_lora_adapter", json=body)
        if response.is_server_error:
            response.raise_for_status()
        if response.is_error and not (response.status_code == 400 and "already" in response.text):
            raise BDIError(
                f"{url} did not load {self.path} ({response.status_code} {response.text[:200]}); "
                "it needs that path, --enable-lora and VLLM_ALLOW_RUNTIME_LORA_UPDATING=True"
            )


def _release(client: httpx.Client, urls: list[str], name: str) -> None:
    def unload() -> None:
        with closing(client):
            for url in urls:
                with suppress(httpx.HTTPError):
                    client.post(f"{url}/unload_lora_adapter", json={"lora_name": name})

    in_thread(unload)

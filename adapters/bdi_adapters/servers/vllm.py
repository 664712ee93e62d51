"""The `vllm` back end: replicas that load adapters through their run-time LoRA routes."""

import hashlib
import logging
import weakref
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial

import httpx

from bdi_adapters.affinity import in_order
from bdi_adapters.backend import Completion, Request, Weights
from bdi_adapters.breaker import Breaker
from bdi_adapters.servers.lines import Piece, complete_by_lines
from bdi_adapters.tokens import tokens_of
from bdi_plugin.extend import BDIError, in_thread

log = logging.getLogger(__name__)

# vLLM takes any value that is not sent from the model's generation_config.json.
_PLAIN_SAMPLING = {"top_p": 1, "top_k": 0, "min_p": 0, "repetition_penalty": 1}


class Replicas:
    """Keeps each conversation on one vLLM replica, and skips any replica that is down.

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
        self._breakers = {url: Breaker(url) for url in self.urls}
        self.name = weights.name or model or weights.base
        self.tokens = tokens_of(weights.base, weights.revision)
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self.client = httpx.Client(headers=headers, timeout=httpx.Timeout(timeout, connect=3))
        adapter = weights.adapter
        self.path = adapter and (f"{folder}/{adapter.name}" if folder else str(adapter))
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
        generate = partial(self._generate, request)
        return in_thread(lambda: complete_by_lines(request, self.tokens, generate))

    def _generate(self, request: Request, prompt: list[int], most: int, lark: str | None) -> Piece:
        body = {
            "model": self.name,
            "prompt": prompt,
            "max_tokens": most,
            "temperature": request.temperature,
            **_PLAIN_SAMPLING,
            "seed": None if request.seed is None else request.seed + len(prompt),
            "logprobs": 0,
            "return_token_ids": True,
            "cache_salt": hashlib.sha256(request.namespace.encode(errors="replace")).hexdigest(),
            **({"structured_outputs": {"grammar": lark}} if lark else {}),
            **({} if request.chat else {"stop": ["\n"]}),
        }
        cause = "`urls` is empty"
        for url in in_order(self.urls, request.thread):
            try:
                self._breakers[url].check()
                response = self.client.post(f"{url}/completions", json=body)
                if response.status_code == 404 and self.path:
                    # The replica has restarted, or another process has unloaded this version.
                    self._load(url)
                    response = self.client.post(f"{url}/completions", json=body)
                choice = response.raise_for_status().json()["choices"][0]
            except (httpx.HTTPError, BDIError) as error:
                if isinstance(error, httpx.TimeoutException):
                    trial = {"model": self.name, "prompt": prompt[:1], "max_tokens": 1}
                    probe = partial(self.client.post, f"{url}/completions", json=trial)
                    self._breakers[url].trip(error, probe)
                cause = str(error)
                continue
            logprobs = choice["logprobs"]["token_logprobs"]
            return Piece(choice["token_ids"], logprobs, choice["finish_reason"] == "length")
        raise BDIError(f"no vLLM replica answered: {cause}")

    def _load(self, url: str) -> None:
        body = {"lora_name": self.name, "lora_path": self.path}
        response = self.client.post(f"{url}/load_lora_adapter", json=body)
        if response.status_code > 500:  # A 500 is how it refuses an adapter, as for its rank.
            response.raise_for_status()
        if response.is_error and not (response.status_code == 400 and "already" in response.text):
            raise BDIError(
                f"{url} did not load {self.path} ({response.status_code} {response.text[:200]}); "
                "it needs that path, --enable-lora, a --max-lora-rank of at least the adapter's, "
                "and VLLM_ALLOW_RUNTIME_LORA_UPDATING=True"
            )


def _release(client: httpx.Client, urls: list[str], name: str) -> None:
    def unload() -> None:
        with closing(client):
            for url in urls:
                with suppress(httpx.HTTPError):
                    client.post(f"{url}/unload_lora_adapter", json={"lora_name": name})

    in_thread(unload)

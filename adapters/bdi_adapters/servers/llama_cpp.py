"""The `llama.cpp` back end. A server loads adapters only at startup, so each version gets one."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import threading
import time
import weakref
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import httpx

from bdi_adapters.backend import Completion, Request, Weights
from bdi_adapters.servers.gbnf import as_gbnf
from bdi_adapters.servers.gguf_export import cached_base, export_adapter
from bdi_adapters.servers.lines import Piece, complete_by_lines
from bdi_adapters.servers.slots import Slots
from bdi_adapters.tokens import tokens_of
from bdi_plugin.extend import BDIError, in_thread

_START_SECONDS = 300


class Server:
    """Runs a `llama-server` on loopback, and restarts it if it dies.

    Args:
        weights: The base model and the adapter to load.
        gguf: The base model's GGUF file. Without one, a Llama-type model is exported at 8 bits.
        program: The server's name on the PATH, or its path.
        arguments: Extra arguments for the server's command line.
        timeout: The seconds to wait for a completion.

    Raises:
        BDIError: The program is missing or does not start, or the model cannot be exported.
    """

    def __init__(
        self,
        weights: Weights,
        *,
        gguf: str | os.PathLike[str] | None = None,
        program: str = "llama-server",
        arguments: Sequence[str] = (),
        timeout: float = 120.0,
    ) -> None:
        if (found := shutil.which(program)) is None:
            raise BDIError(f"cannot find {program}; install llama.cpp, or set the `program` option")
        self._resources = ExitStack()
        weakref.finalize(self, self._resources.close)
        scratch = Path(tempfile.mkdtemp(prefix="bdi-"))
        self._resources.callback(shutil.rmtree, scratch, ignore_errors=True)
        self._log, self._key = scratch / "log", secrets.token_hex(16)
        self.tokens = tokens_of(weights.base, weights.revision)
        # The server's grammar would accept a special token wherever its spelling is allowed.
        tokenizer = self.tokens.tokenizer
        added = tokenizer.added_tokens_decoder.items()
        special = {at for at, token in added if token.special} - {tokenizer.eos_token_id}
        self._no_special_tokens = [[token, False] for token in sorted(special)]
        model = gguf or cached_base(weights.base, weights.revision)
        self._command = [found, "--model", str(model), "--cache-ram", "0", *arguments]
        if weights.adapter:
            export_adapter(weights, scratch / "adapter.gguf")
            self._command += ["--lora", str(scratch / "adapter.gguf")]
        headers = {"Authorization": f"Bearer {self._key}"}
        client = httpx.Client(headers=headers, timeout=timeout, trust_env=False)
        self._client, self._starting = self._resources.enter_context(client), threading.Lock()
        self._running = self._resources.enter_context(ExitStack())
        self._start()
        self._slots = Slots(self._client.get(f"{self._url}/props").json()["total_slots"])

    def complete(self, request: Request) -> Future[Completion]:
        generate = partial(self._generate, request)
        return in_thread(lambda: complete_by_lines(request, self.tokens, generate))

    def _start(self) -> None:
        self._running.close()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*self._command, "--host", "127.0.0.1", "--port", str(port)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, "LLAMA_API_KEY": self._key},
            )
        self._running.callback(self.process.wait)
        self._running.callback(self.process.kill)
        if os.name == "posix":
            # A watcher kills the server when its stdin closes, however this process ends.
            command = ["sh", "-c", 'read _; kill "$0"', str(self.process.pid)]
            watcher = self._running.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
            self._running.callback(watcher.kill)
        self._url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + _START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if self._client.get(f"{self._url}/health").is_success:
                    return
            time.sleep(0.05)
        self.process.kill()
        raise BDIError(
            f"llama-server did not start: {self._log.read_text(errors='replace')[-400:]}"
        )

    def _generate(self, request: Request, prompt: list[int], most: int, lark: str | None) -> Piece:
        body: dict[str, object] = {
            "prompt": prompt,
            "n_predict": most,
            "temperature": request.temperature,
            "samplers": ["temperature"],
            "seed": -1 if request.seed is None else (request.seed + len(prompt)) % 2**31,
            "n_probs": 1,
            "return_tokens": True,
            "grammar": as_gbnf(lark) if lark else "",
            "logit_bias": self._no_special_tokens if lark else [],
            # The server leaves out a stop word's logprob, so a grammar ends the line if it can.
            "stop": [] if request.chat or lark else ["\n"],
        }
        with self._slots.taken(request.namespace, request.thread) as (slot, cached):
            made = self._post(body | {"id_slot": slot, "cache_prompt": cached})
        logprobs = [token["logprob"] for token in made.get("completion_probabilities", ())]
        return Piece(made["tokens"], logprobs, made["stop_type"] not in ("eos", "word"))

    def _post(self, body: dict[str, object]) -> Any:
        try:
            response = self._client.post(f"{self._url}/completion", json=body)
        except (httpx.NetworkError, httpx.RemoteProtocolError):
            with self._starting:
                with suppress(subprocess.TimeoutExpired):
                    self.process.wait(0.2)
                if self.process.poll() is not None:
                    self._start()
            response = self._client.post(f"{self._url}/completion", json=body)
        if response.is_error:
            raise BDIError(f"llama-server refused the request: {response.text[:200]}")
        return response.json()

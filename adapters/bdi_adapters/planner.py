"""`LocalPlanner`: a small model of your own, as a LangChain chat model."""

import asyncio
import logging
import math
import os
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import PrivateAttr

from bdi_adapters.backend import Completion
from bdi_adapters.extras import require
from bdi_adapters.registry import Manifest, Registry
from bdi_adapters.serving import LIVE, Serving
from bdi_adapters.style import Chat
from bdi_plugin.home import Location
from bdi_plugin.planning.asking import PLANNING
from bdi_plugin.planning.conversation import text_of
from bdi_plugin.plugins.manager import choose, make_manager

log = logging.getLogger(__name__)

_RETRY_TEMPERATURE = 0.7


class LocalPlanner(BaseChatModel):
    """Runs a base model with the registry's live adapter, and follows promotions as they happen.

    Concurrent requests are decoded together. The model is loaded at the first request.

    Args:
        base: A Hugging Face model's name, or a folder.
        home: The folder that holds the registry.
        registry: The registry's own folder, if it is elsewhere.
        adapter: "live", a version to stay on, or None for the bare model.
        device: "cpu" or "cuda". The default is a GPU if there is one.
        backend: The name of a `bdi_backends` plugin.
    """

    base: str
    max_tokens: int = 512
    temperature: float = 0.0
    _serving: Serving = PrivateAttr()
    _warned: set[str] = PrivateAttr(default_factory=set)

    def __init__(
        self,
        base: Location,
        *,
        home: Location | None = None,
        registry: Location | None = None,
        adapter: str | None = LIVE,
        device: str | None = None,
        backend: str = "local",
        **fields: Any,
    ) -> None:
        if backend == "local":
            require("local", "LocalPlanner")
        name = os.fspath(base)
        super().__init__(**{"base": name, **fields})
        make = choose(
            make_manager(["bdi_adapters.plugin"]).hook.bdi_backends(), backend, "back end"
        )
        self._serving = Serving(
            name,
            Registry(registry, home),
            adapter,
            lambda path, revision: make(name, path, revision, device),
        )

    @property
    def _llm_type(self) -> str:
        return "bdi-local-planner"

    def bind_tools(self, tools: Sequence[Any], **_: Any) -> Any:
        """It makes no native tool calls. As a host, it only writes text."""
        return self

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        future, manifest = self._start(messages, kwargs)
        return self._result(future.result(), manifest)

    async def _agenerate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        future, manifest = await asyncio.to_thread(self._start, messages, kwargs)
        return self._result(await asyncio.wrap_future(future), manifest)

    def _start(
        self, messages: list[BaseMessage], given: dict[str, Any]
    ) -> tuple[Future[Completion], Manifest | None]:
        backend, manifest = self._serving.current()
        roles = {"system": "system", "ai": "assistant"}
        chat: Chat = [{"role": roles.get(m.type, "user"), "content": text_of(m)} for m in messages]
        temperature = given.get("temperature", self.temperature)
        parts = messages[0].response_metadata.get(PLANNING)
        if manifest and parts is None and messages[0].type != "system":
            chat = manifest.style.prompt({}, chat)
        elif manifest and parts and manifest.style.knows(parts["parameters"]):
            # The adapter has not been taught to read feedback, so a retry is a fresh sample.
            chat = manifest.style.prompt(parts, chat[1 : 1 + parts["said"]])
            temperature = max(temperature, _RETRY_TEMPERATURE) if parts["attempt"] else temperature
        elif manifest and parts and manifest.version not in self._warned:
            self._warned.add(manifest.version)
            log.warning(
                "The tools have changed since adapter %s was trained; train again", manifest.version
            )
        return backend.complete(
            chat, given.get("max_tokens", self.max_tokens), temperature
        ), manifest

    def _result(self, made: Completion, manifest: Manifest | None) -> ChatResult:
        read, written = made.prompt_tokens, len(made.token_ids)
        message = AIMessage(
            made.text,
            usage_metadata={
                "input_tokens": read,
                "output_tokens": written,
                "total_tokens": read + written,
            },
            response_metadata={
                "model_name": self.base,
                "adapter": manifest and manifest.version,
                "finish_reason": "length" if made.cut_off else "stop",
                "token_ids": made.token_ids,
                "logprobs": made.logprobs,
                "confidence": math.exp(sum(made.logprobs)),
            },
        )
        return ChatResult(generations=[ChatGeneration(message=message)])

"""`LocalPlanner`: a small model of your own, as a LangChain chat model."""

import asyncio
import inspect
import logging
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import PrivateAttr

from bdi_adapters.backend import Completion, Request
from bdi_adapters.extras import require
from bdi_adapters.grammar import Language
from bdi_adapters.manifest import Manifest
from bdi_adapters.registry import Registry
from bdi_adapters.serving import LIVE, Serving
from bdi_adapters.style import Chat
from bdi_plugin.errors import BDIError
from bdi_plugin.home import Location
from bdi_plugin.planning.conversation import text_of
from bdi_plugin.planning.occasion import Occasion, occasion_of
from bdi_plugin.plugins.manager import choose, make_manager

log = logging.getLogger(__name__)

_EXTRAS = {"local": "local", "vllm": "serve", "llama.cpp": "serve"}


class LocalPlanner(BaseChatModel):
    """Runs a base model with the registry's live adapter, and follows promotions as they happen.

    Concurrent requests are decoded together. The model is loaded at the first request.

    Args:
        base: A Hugging Face model's name, or a folder.
        home: The folder that holds the registry.
        registry: The registry's own folder or URL, if it is elsewhere.
        adapter: "live", a version to stay on, or None for the bare model.
        backend: "local", "vllm", "llama.cpp", or the name of a `bdi_backends` plugin.
        options: The back end's own, such as `{"device": "cpu"}`.
    """

    base: str
    max_tokens: int = 512
    temperature: float = 0.0
    constrained: bool = True
    """Whether a plan is decoded under the grammar of its catalog."""
    _serving: Serving = PrivateAttr()
    _warned: set[str] = PrivateAttr(default_factory=set)

    def __init__(
        self,
        base: Location,
        *,
        home: Location | None = None,
        registry: Location | None = None,
        adapter: str | None = LIVE,
        backend: str = "local",
        options: Mapping[str, Any] | None = None,
        **fields: Any,
    ) -> None:
        if backend in _EXTRAS:
            require(_EXTRAS[backend], f"LocalPlanner on the {backend} back end")
        for unknown in fields.keys() - type(self).model_fields.keys():
            raise TypeError(f"LocalPlanner has no `{unknown}`; a back end's go in options={{...}}")
        name, given = os.fspath(base), dict(options or {})
        super().__init__(**{"base": name, **fields})
        offers = make_manager(["bdi_adapters.plugin"]).hook.bdi_backends()
        make = choose(offers, backend, "back end")
        try:
            inspect.signature(make).bind(None, **given)
        except TypeError as error:
            raise BDIError(f"the options of the {backend} back end: {error}") from None
        self._serving = Serving(
            name, Registry(registry, home), adapter, lambda weights: make(weights, **given)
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
        occasion = occasion_of(messages)
        backend, manifest = self._serving.serve(self._serving.version_for(occasion))
        roles = {"system": "system", "ai": "assistant"}
        chat: Chat = [{"role": roles.get(m.type, "user"), "content": text_of(m)} for m in messages]
        language = None
        if occasion is not None:
            chat, language = self._planning(chat, occasion, manifest)
        elif manifest and messages[0].type != "system":
            chat = manifest.style.prompt({}, chat)
        request = Request(
            chat,
            given.get("max_tokens", self.max_tokens),
            given.get("temperature", self.temperature),
            language if self.constrained else None,
        )
        return backend.complete(request), manifest

    def _planning(
        self, chat: Chat, occasion: Occasion, manifest: Manifest | None
    ) -> tuple[Chat, Language | None]:
        run, language = occasion.run, Language(occasion.catalog, stepwise=occasion.stepwise)
        if manifest is None:
            done = {call.step for call in run.steps if call.succeeded}
            return chat, language.knowing(
                s for s in run.plan.steps if s.id in done
            ) if run.plan else language
        changed = manifest.style.changed(occasion.outline["parameters"])
        if changed and manifest.version not in self._warned:
            self._warned.add(manifest.version)
            log.warning(
                "Tools have changed since adapter %s was trained (%s); train again",
                manifest.version,
                ", ".join(changed[:5]),
            )
        # An adapter has been taught whole plans for requests, so it is shown nothing after one.
        parts = {**occasion.outline, "instructions": run.instructions}
        chat = manifest.style.prompt(parts, chat[1 : 2 + len(run.history)])
        # A grammar would turn a call of a tool that has gone into a valid call of another.
        outdated = any(name in (manifest.style.parameters or ()) for name in changed)
        return chat, None if outdated else language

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
                "confidence": made.confidence,
            },
        )
        return ChatResult(generations=[ChatGeneration(message=message)])

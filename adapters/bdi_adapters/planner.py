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
from pydantic import Field, PrivateAttr

from bdi_adapters.backend import Completion, Request, complete_all
from bdi_adapters.extras import require
from bdi_adapters.manifest import Manifest
from bdi_adapters.prompting import as_chat, planning_prompt
from bdi_adapters.registry import Registry
from bdi_adapters.serving import LIVE, Serving
from bdi_adapters.voting import Poll
from bdi_plugin.errors import BDIError
from bdi_plugin.home import Location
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
    votes: int = Field(1, ge=1, le=64)
    """Above 1, so many first plans are drawn, and the commonest valid, grounded one is kept."""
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
        futures, manifest = self._start(messages, kwargs)
        return self._result([future.result() for future in futures], messages, manifest)

    async def _agenerate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        futures, manifest = await asyncio.to_thread(self._start, messages, kwargs)
        made = await asyncio.gather(*map(asyncio.wrap_future, futures))
        return self._result(made, messages, manifest)

    def _start(
        self, messages: list[BaseMessage], given: dict[str, Any]
    ) -> tuple[list[Future[Completion]], Manifest | None]:
        occasion = occasion_of(messages)
        backend, manifest = self._serving.serve(self._serving.version_for(occasion))
        chat, language, votes = as_chat(messages), None, 1
        if occasion is not None:
            self._warn_of_changes(occasion, manifest)
            chat, language = planning_prompt(chat, occasion, manifest.style if manifest else None)
            votes = 1 if occasion.run.turns or occasion.stepwise else self.votes
        elif manifest and messages[0].type != "system":
            chat = manifest.style.prompt({}, chat)
        request = Request(
            chat,
            given.get("max_tokens", self.max_tokens),
            given.get("temperature", self.temperature),
            language if self.constrained else None,
        )
        sampled = request._replace(temperature=request.temperature or 1.0)
        return complete_all(backend, [request, *[sampled] * (votes - 1)]), manifest

    def _warn_of_changes(self, occasion: Occasion, manifest: Manifest | None) -> None:
        if manifest is None or manifest.version in self._warned:
            return
        if changed := manifest.style.changed(occasion.outline["parameters"]):
            self._warned.add(manifest.version)
            log.warning(
                "Tools have changed since adapter %s was trained (%s); train again",
                manifest.version,
                ", ".join(changed[:5]),
            )

    def _result(
        self, drawn: list[Completion], messages: list[BaseMessage], manifest: Manifest | None
    ) -> ChatResult:
        made = _elected(drawn, messages, manifest)
        read, written = made.prompt_tokens, sum(len(one.token_ids) for one in drawn)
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


def _elected(
    made: list[Completion], messages: list[BaseMessage], manifest: Manifest | None
) -> Completion:
    """Where the vote settles nothing, the first, which is what it would have written alone."""
    if len(made) == 1 or (occasion := occasion_of(messages)) is None:
        return made[0]
    texts = [None if one.cut_off else one.text for one in made]
    poll = Poll(texts, occasion.run, occasion.catalog, manifest.style.ends if manifest else None)
    return made[poll.winner or 0]

"""`LocalPlanner`: a small model of your own, as a LangChain chat model."""

import asyncio
import inspect
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import Field, PrivateAttr

from bdi_adapters.affinity import thread_key
from bdi_adapters.backend import Backend, Completion, Request, complete_all
from bdi_adapters.extras import require
from bdi_adapters.manifest import Manifest
from bdi_adapters.prompting import as_chat, planning_prompt
from bdi_adapters.registry import Registry
from bdi_adapters.serving import LIVE, Serving, Versions, same_model
from bdi_adapters.stages import MinConfidence, StagePlanner
from bdi_adapters.voting import PlanVote
from bdi_plugin import Catalog, Run
from bdi_plugin.extend import (
    BDIError,
    Location,
    PlanningRequest,
    agent_name,
    choose_offer,
    in_thread,
    make_manager,
    planning_request_of,
    read_thread,
)

log = logging.getLogger(__name__)

_EXTRAS = {"local": "local", "int8": "local", "vllm": "serve", "llama.cpp": "serve"}


class LocalPlanner(BaseChatModel):
    """A chat model that runs the registry's live adapter, and switches when another is promoted.

    Concurrent requests are decoded together. The model is loaded at the first request.

    Args:
        base: A Hugging Face model's name, or a folder. By default, the live adapter's base model.
        home: The folder that holds the registry.
        registry: The registry's own folder or URL, if it is elsewhere.
        agent: The agent whose adapters it runs. By default, the agent that it plans for.
        adapter: "live", a version to pin, or None for the base model alone.
        backend: "local", "int8", "remote", "vllm", "llama.cpp", or a `bdi_backends` plugin's name.
        options: Keyword arguments for the back end, such as `{"device": "cpu"}`.
        **fields: `max_tokens`, `temperature`, `constrained`, `votes`, or a `BaseChatModel` field.

    Raises:
        TypeError: A keyword argument is unknown.
        BDIError: The back end is unknown, its extra is not installed, or `options` do not fit it.
    """

    base: str | None = None
    max_tokens: int = 512
    temperature: float = 0.0
    constrained: bool = True
    """Whether a plan is decoded under the grammar of its catalog."""
    votes: int = Field(1, ge=1, le=64)
    """How many candidates vote on a run's first plan. The commonest valid, grounded one wins."""
    _agent_name: str | None = PrivateAttr(None)
    _open: Callable[[str], Versions] = PrivateAttr()
    _opened: dict[str, Versions] = PrivateAttr(default_factory=dict)
    _warned: set[str] = PrivateAttr(default_factory=set)

    def __init__(
        self,
        base: Location | None = None,
        *,
        home: Location | None = None,
        registry: Location | None = None,
        agent: str | None = None,
        adapter: str | None = LIVE,
        backend: str = "local",
        options: Mapping[str, Any] | None = None,
        **fields: Any,
    ) -> None:
        if backend in _EXTRAS:
            require(_EXTRAS[backend], f"LocalPlanner on the {backend} back end")
        for unknown in fields.keys() - type(self).model_fields.keys():
            raise TypeError(
                f"LocalPlanner has no `{unknown}` argument; "
                f"pass the back end's options in options={{...}}"
            )
        name, given = None if base is None else os.fspath(base), dict(options or {})
        super().__init__(**{"base": name, **fields})
        offers = make_manager(["bdi_adapters.plugin"]).hook.bdi_backends()
        make = choose_offer(offers, backend, "back end")
        try:
            inspect.signature(make).bind(None, **given)
        except TypeError as error:
            raise BDIError(f"invalid options for the {backend} back end: {error}") from None
        root = None if backend == "remote" else Registry(registry, home)

        def versions(owner: str) -> Versions:
            if root is None:  # The server has the registry.
                remote: Versions = make(adapter, owner, **given)
                return remote
            return Serving(name, root.of_agent(owner), adapter, partial(make, **given), backend)

        self._agent_name, self._open = None if agent is None else agent_name(agent), versions
        self._versions(None)

    def _versions(self, planning: PlanningRequest | None) -> Versions:
        """Return the adapters of the planner's own agent, or else of the one that it plans for."""
        agent = planning.run.agent if planning and self._agent_name is None else self._agent_name
        if (versions := self._opened.get(agent := agent or "")) is None:
            versions = self._opened.setdefault(agent, self._open(agent))
        return versions

    @property
    def _llm_type(self) -> str:
        return "bdi-local-planner"

    def bind_tools(self, tools: Sequence[Any], **_: Any) -> Any:
        """Ignore the tools, because this model writes only text and makes no native tool calls.

        Args:
            tools: Accepted so that the planner can be an agent's model.

        Returns:
            The planner itself.
        """
        return self

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        planning = planning_request_of(messages)
        versions = self._versions(planning)
        backend, manifest = versions.serve(versions.version_for(planning))
        if manifest and self.base and not same_model(manifest.base, self.base):
            raise BDIError(f"adapter {manifest.version} is for {manifest.base}, not {self.base}")
        most, temperature = (kwargs.get(n, getattr(self, n)) for n in ("max_tokens", "temperature"))
        request = Request([], most, temperature, thread=thread_key(planning))
        if planning is not None:
            request = request._replace(namespace=planning.run.namespace)
        if manifest and manifest.transcript:
            planning = planning or _outside_an_agent(messages, manifest)
            reply = self._stage(backend, manifest, planning, request, kwargs)
        else:
            drawn = self._whole_plans(backend, manifest, messages, request)
            reply = self._message(_vote_winner(drawn, messages, manifest), drawn, manifest)
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        # The event loop's own pool is small, and would keep requests from being decoded together.
        return await asyncio.wrap_future(in_thread(partial(self._generate, messages, **kwargs)))

    def _stage(
        self,
        backend: Backend,
        manifest: Manifest,
        planning: PlanningRequest,
        request: Request,
        given: dict[str, Any],
    ) -> AIMessage:
        """Plan one stage with an adapter that reads transcripts."""
        min_confidence = MinConfidence()
        if given.get("cautious"):
            min_confidence = MinConfidence.of(manifest.thresholds, given.get("wrong_writes"))
        planner = StagePlanner(manifest, planning, request, constrained=self.constrained)
        stage = planner.plan(lambda line: backend.complete(line).result(), min_confidence)
        lines = stage.completions
        whole = Completion(
            stage.plan.to_text(),
            [token for line in lines for token in line.token_ids],
            [logprob for line in lines for logprob in line.logprobs],
            min((line.confidence for line in lines), default=0.0),
            lines[0].prompt_tokens if lines else 0,
            cut_off=False,
        )
        return self._message(whole, lines, manifest, **stage.metadata)

    def _whole_plans(
        self,
        backend: Backend,
        manifest: Manifest | None,
        messages: list[BaseMessage],
        request: Request,
    ) -> list[Completion]:
        """Generate the main plan, followed by the extra samples for a vote if there is one."""
        planning = planning_request_of(messages)
        chat, grammar, votes = as_chat(messages), None, 1
        if planning is not None:
            self._warn_of_changes(planning, manifest)
            chat, grammar = planning_prompt(chat, planning, manifest.style if manifest else None)
            votes = 1 if planning.run.turns or planning.stepwise else self.votes
        elif manifest and messages[0].type != "system":
            chat = manifest.style.prompt({}, chat)
        request = request._replace(chat=chat, language=grammar if self.constrained else None)
        sampled = request._replace(temperature=request.temperature or 1.0)
        return [one.result() for one in complete_all(backend, [request, *[sampled] * (votes - 1)])]

    def _warn_of_changes(self, planning: PlanningRequest, manifest: Manifest | None) -> None:
        if manifest is None or manifest.version in self._warned:
            return
        if changed := manifest.style.changed(planning.outline["parameters"]):
            self._warned.add(manifest.version)
            log.warning(
                "Tools have changed since adapter %s was trained (%s); train again",
                manifest.version,
                ", ".join(changed[:5]),
            )

    def _message(
        self, made: Completion, drawn: list[Completion], manifest: Manifest | None, **about: Any
    ) -> AIMessage:
        read, written = made.prompt_tokens, sum(len(one.token_ids) for one in drawn)
        return AIMessage(
            made.text,
            usage_metadata={
                "input_tokens": read,
                "output_tokens": written,
                "total_tokens": read + written,
            },
            response_metadata={
                "model_name": self.base or (manifest and manifest.base),
                "adapter": manifest and manifest.version,
                "finish_reason": "length" if made.cut_off else "stop",
                "token_ids": made.token_ids,
                "logprobs": made.logprobs,
                "confidence": made.confidence,
                **about,
            },
        )


def _outside_an_agent(messages: list[BaseMessage], manifest: Manifest) -> PlanningRequest:
    """Build a planning request over the learned tools, for a call made outside an agent."""
    assert manifest.transcript is not None
    tools, thread = manifest.transcript.tools, read_thread(messages)
    if not thread.exchanges:
        raise BDIError("the adapter needs a user message to plan for, and the input has none")
    catalog = Catalog({"name": name} for name in tools)
    outline = {"parameters": dict.fromkeys(tools)}
    return PlanningRequest(
        Run(request=thread.last_user_message), catalog, outline, thread=lambda: thread
    )


def _vote_winner(
    made: list[Completion], messages: list[BaseMessage], manifest: Manifest | None
) -> Completion:
    """Return the completion that wins the vote, or the first if there is no winner."""
    if len(made) == 1 or (planning := planning_request_of(messages)) is None:
        return made[0]
    texts = [None if one.cut_off else one.text for one in made]
    poll = PlanVote(
        texts, planning.run, planning.catalog, manifest.style.ends if manifest else None
    )
    return made[poll.winner or 0]

"""Finds out which tools and messages the host's model would really be sent.

Middleware listed after ours may hide tools or rewrite the prompt. So the request is passed on with
a probe as its model, which raises `ModelInput` at the moment that it is called.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from bdi_plugin.effects import Work, calling
from bdi_plugin.langgraph_compat import calls_model_directly


class ModelInput(BaseException):
    """What the model is given. A `BaseException`, so no middleware retries or handles it."""

    def __init__(
        self, tools: Sequence[Any], messages: Sequence[BaseMessage], settings: dict[str, Any]
    ) -> None:
        self.tools, self.messages, self.settings = tools, messages, settings


def as_given(request: ModelRequest[Any]) -> ModelInput:
    messages = [*filter(None, [request.system_message]), *request.messages]
    settings = {"tool_choice": request.tool_choice, **request.model_settings}
    return ModelInput(request.tools, messages, settings)


def probe_model_input(
    request: ModelRequest[Any],
    handler: Callable[[Any], Any],
    as_sent: Callable[[], ModelRequest[Any]],
) -> Work[ModelInput | ModelResponse[Any]]:
    """Return the model's input, or the response if inner middleware bypassed the probe.

    That happens when it swaps in another model, or answers by itself. So the probe is given the
    request `as_sent`, which is the form that a real model must get.
    """
    if calls_model_directly(handler):
        return as_given(request)
    probe = _Probe(host=request.model, profile=getattr(request.model, "profile", None))
    # With a response format, its stand-in tools would look like ones that a plan may call.
    probing = as_sent().override(model=probe, response_format=None)
    try:
        response: ModelResponse[Any] = yield calling(handler)(probing)
    except ModelInput as model_input:
        return model_input
    return response


class _Bound:
    def __init__(self, tools: Sequence[Any], settings: dict[str, Any]) -> None:
        self.tools, self.settings = tools, settings

    def invoke(self, messages: Sequence[BaseMessage], *_: Any, **__: Any) -> NoReturn:
        raise ModelInput(self.tools, messages, self.settings)

    async def ainvoke(self, messages: Sequence[BaseMessage], *_: Any, **__: Any) -> NoReturn:
        raise ModelInput(self.tools, messages, self.settings)


class _Probe(BaseChatModel):
    """The stand-in model. Middleware's own calls, such as tool selection, go to the real one."""

    host: Any

    @property
    def _llm_type(self) -> str:
        return "bdi-probe"

    def bind_tools(self, tools: Sequence[Any], **settings: Any) -> Any:
        return _Bound(tools, settings)

    def bind(self, **settings: Any) -> Any:
        return _Bound([], settings)

    def with_structured_output(self, *args: Any, **kwargs: Any) -> Any:
        return self.host.with_structured_output(*args, **kwargs)

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self.host.invoke(messages))])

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
    """The model's tools and messages. A `BaseException`, so no middleware retries or handles it."""

    def __init__(self, tools: Sequence[Any], messages: Sequence[BaseMessage]) -> None:
        self.tools, self.messages = tools, messages


def as_given(request: ModelRequest[Any]) -> ModelInput:
    return ModelInput(request.tools, [*filter(None, [request.system_message]), *request.messages])


def probe_model_input(
    request: ModelRequest[Any], handler: Callable[[Any], Any]
) -> Work[ModelInput | ModelResponse[Any]]:
    """Return the model's input, or the response if inner middleware bypassed the probe.

    That happens when it swaps in another model, or answers by itself.
    """
    if calls_model_directly(handler):
        return as_given(request)
    probe = _Probe(host=request.model, profile=getattr(request.model, "profile", None))
    # With a response format, its stand-in tools would look like ones that a plan may call.
    probing = request.override(model=probe, response_format=None)
    try:
        response: ModelResponse[Any] = yield calling(handler)(probing)
    except ModelInput as model_input:
        return model_input
    return response


class _Bound:
    def __init__(self, tools: Sequence[Any]) -> None:
        self.tools = tools

    def invoke(self, messages: Sequence[BaseMessage], *_: Any, **__: Any) -> NoReturn:
        raise ModelInput(self.tools, messages)

    async def ainvoke(self, messages: Sequence[BaseMessage], *_: Any, **__: Any) -> NoReturn:
        raise ModelInput(self.tools, messages)


class _Probe(BaseChatModel):
    """The stand-in model. Middleware's own calls, such as tool selection, go to the real one."""

    host: Any

    @property
    def _llm_type(self) -> str:
        return "bdi-probe"

    def bind_tools(self, tools: Sequence[Any], **_: Any) -> Any:
        return _Bound(tools)

    def bind(self, **_: Any) -> Any:
        return _Bound([])

    def with_structured_output(self, *args: Any, **kwargs: Any) -> Any:
        return self.host.with_structured_output(*args, **kwargs)

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self.host.invoke(messages))])

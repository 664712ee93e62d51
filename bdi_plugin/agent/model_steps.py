"""Sends `bdi.llm` steps through the host's middleware, so that its retries and fallbacks apply."""

from collections.abc import Callable
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableLambda
from langgraph.errors import GraphBubbleUp

from bdi_plugin.effects import NO_STREAM, Effect, invoking


class ModelSteps:
    """Calls the host's model with no tools and no system prompt, and keeps what it raised."""

    def __init__(self, request: ModelRequest[Any], handler: Callable[[Any], Any]) -> None:
        self.request, self.handler = request, handler
        self.errors: list[Exception] = []

    def __call__(self, messages: list[BaseMessage]) -> Effect:
        return invoking(RunnableLambda(self._call, self._acall, "bdi.llm"), messages, NO_STREAM)

    def _call(self, messages: list[Any]) -> AIMessage:
        try:
            response = self.handler(self._bare(messages))
        except Exception as error:
            self._note(error)
            raise
        return _answer(response)

    async def _acall(self, messages: list[Any]) -> AIMessage:
        try:
            response = await self.handler(self._bare(messages))
        except Exception as error:
            self._note(error)
            raise
        return _answer(response)

    def _note(self, error: Exception) -> None:
        # If this prompt is at fault, a retry fails too, but the host's own next call may not.
        refused = getattr(error, "status_code", None) in (400, 413, 422)
        if not (refused or isinstance(error, GraphBubbleUp | ContextOverflowError)):
            self.errors.append(error)

    def _bare(self, messages: list[Any]) -> ModelRequest[Any]:
        given = self.request.model_settings
        return self.request.override(
            messages=messages,
            system_message=None,
            tools=[],
            tool_choice=None,
            response_format=None,
            model_settings={name: given[name] for name in given if "tool" not in name},
        )


def _answer(response: ModelResponse[Any]) -> AIMessage:
    reply = response.result[0]
    # A model's reply has its provider's id or its run's. One that middleware made up has neither.
    made_up = (reply.id or "lc_").startswith("lc_") and not str(reply.id).startswith("lc_run")
    if made_up or not isinstance(reply, AIMessage) or reply.tool_calls:
        raise ValueError(f"the model gave no answer: {reply.text[:200]}")
    return reply

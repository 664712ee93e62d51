"""A scripted chat model, for testing an agent's plumbing without a real one."""

import asyncio
import json
import re
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field, PrivateAttr

from bdi_plugin.plans.steps import SUBMIT

__all__ = ["ScriptedModel", "calls", "submits"]


def calls(*asked: tuple[str, dict[str, Any]], text: str = "") -> AIMessage:
    """Build a model reply that calls tools.

    Args:
        *asked: Each call, as a (tool name, arguments) pair.
        text: The reply's text content.

    Returns:
        An `AIMessage` whose tool calls have fresh ids.
    """
    ids = (f"call_{uuid.uuid4().hex[:12]}" for _ in asked)
    return AIMessage(
        text,
        tool_calls=[{"name": n, "args": a, "id": i} for (n, a), i in zip(asked, ids, strict=True)],
    )


def submits(plan: str) -> AIMessage:
    """Build the reply with which the host's own model submits a plan.

    Args:
        plan: The plan, in the text form.

    Returns:
        An `AIMessage` that calls the `submit_plan` tool.
    """
    return calls((SUBMIT, {"plan": plan}))


class ScriptedModel(BaseChatModel):
    """A chat model that gives scripted replies in order. Its token counts are estimates.

    Args:
        replies: A list of replies, each a string, an `AIMessage`, an exception to raise, or a
            function from the messages to one of those. A function in place of the list answers
            every call.
        **fields: Other fields of the model, such as `latency`.

    Raises:
        AssertionError: The model is called after its replies have run out.
    """

    replies: Any
    latency: float = 0.0
    """Seconds that each call takes."""
    prompts: list[list[BaseMessage]] = Field(default_factory=list)
    """The messages of each call so far."""
    offered: list[list[str]] = Field(default_factory=list)
    """The names of the tools that each call was offered."""
    _lock: Any = PrivateAttr(default_factory=threading.Lock)

    def __init__(self, replies: Any = (), **fields: Any) -> None:
        super().__init__(**{"replies": replies if callable(replies) else list(replies), **fields})

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **_: Any) -> Any:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _reply(self, messages: list[BaseMessage], tools: Sequence[dict[str, Any]]) -> AIMessage:
        with self._lock:
            number = len(self.prompts)
            self.prompts.append(messages)
            self.offered.append([tool.get("function", tool).get("name", "") for tool in tools])
        if not callable(self.replies) and number >= len(self.replies):
            raise AssertionError(
                f"ScriptedModel got call {number + 1}, "
                f"but the script has only {len(self.replies)} replies"
            )
        reply = self.replies if callable(self.replies) else self.replies[number]
        reply = reply(messages) if callable(reply) else reply
        if isinstance(reply, BaseException):
            raise reply
        message: AIMessage = AIMessage(reply) if isinstance(reply, str) else reply.model_copy()
        read = count_tokens_approximately(messages) + len(json.dumps(tools)) // 4
        written = count_tokens_approximately([message])
        message.usage_metadata = {
            "input_tokens": read,
            "output_tokens": written,
            "total_tokens": read + written,
        }
        return message

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        if self.latency:
            time.sleep(self.latency)
        return ChatResult(
            generations=[ChatGeneration(message=self._reply(messages, kwargs.get("tools", [])))]
        )

    async def _agenerate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        await asyncio.sleep(self.latency)
        # A reply's function may block.
        reply = await asyncio.to_thread(self._reply, messages, kwargs.get("tools", []))
        return ChatResult(generations=[ChatGeneration(message=reply)])

    def _stream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        whole: Any = self._generate(messages, **kwargs).generations[0].message
        for word in re.findall(r"\s*\S+\s*", str(whole.text)):
            yield ChatGenerationChunk(message=AIMessageChunk(content=word))
        asked = [{**call, "args": json.dumps(call["args"])} for call in whole.tool_calls]
        parts: Any = [
            {"name": call["name"], "args": call["args"], "id": call["id"], "index": at}
            for at, call in enumerate([*asked, *whole.invalid_tool_calls])
        ]
        about = {
            "usage_metadata": whole.usage_metadata,
            "response_metadata": whole.response_metadata,
        }
        yield ChatGenerationChunk(
            message=AIMessageChunk(content="", tool_call_chunks=parts, **about)
        )

"""`Span`, the form that every tracer's spans are converted to, whatever their envelope."""

from dataclasses import dataclass, field
from typing import Any, Literal

from bdi_plugin.logs.fields import first, loaded, mapping
from bdi_plugin.logs.items import LogFragment
from bdi_plugin.logs.messages.parts import arguments, result_in
from bdi_plugin.logs.messages.reader import are_messages, is_message, read_messages, usage_in
from bdi_plugin.logs.messages.types import LoggedResult
from bdi_plugin.logs.payloads import (
    find_request,
    find_response,
    find_tools,
    joined,
    unbatched,
)
from bdi_plugin.plans.values import as_text

SpanKind = Literal["model", "tool", "agent", "step", "event"]
"""A "step" is any other span, which counts as a tool's if a model asked for a tool of its name.
An "event" holds some of the messages of the model span with its id."""

_KINDS: dict[str, SpanKind] = {
    **dict.fromkeys(("llm", "generation", "response", "chat_model", "chat"), "model"),
    **dict.fromkeys(("tool", "function", "execute_tool"), "tool"),
    **dict.fromkeys(("agent", "invoke_agent", "invoke_workflow"), "agent"),
}


@dataclass
class Span:
    kind: SpanKind
    id: str = ""
    name: str = ""
    start: float = 0.0
    end: float = 0.0
    error: str | None = None
    asked: list[Any] = field(default_factory=list)
    """The input messages of a model or an agent."""
    replies: list[Any] = field(default_factory=list)
    request: str = ""
    answer: str = ""
    tools: Any = None
    usage: tuple[int, int] = (0, 0)
    call_id: str = ""
    args: dict[str, Any] | None = None
    result: LoggedResult | None = None

    @property
    def messages(self) -> list[Any]:
        return joined(self.asked, self.replies)

    def fill(self, given: Any, made: Any) -> None:
        """Take the messages, or the arguments and the result, from the span's input and output."""
        if self.kind in ("tool", "step"):
            self._fill_call(given, made)
            return
        given = unbatched(given)
        if isinstance(given, dict) and given.keys() == {"args", "kwargs"}:
            given = {**dict(enumerate(given["args"])), **given["kwargs"]}
        if are_messages(given):
            self.asked = given
        elif request := find_request(mapping(given)):
            self.asked = request.messages
        texts = (given, loaded(made))
        self.request, self.answer = (_text(text, inside=self.kind == "agent") for text in texts)
        self.tools = find_tools(mapping(given)) or self.tools
        # Langfuse logs a LangChain model's tools as if they were messages.
        if offered := [m for m in self.asked if _is_schema(m)]:
            self.asked = [m for m in self.asked if m not in offered]
            self.tools = [message["content"] for message in offered]
        if response := find_response({"output": made}):
            self.replies = response.messages
            self.usage = self.usage if any(self.usage) else usage_in(response.body)

    def _fill_call(self, given: Any, made: Any) -> None:
        args = None if given is None else arguments(given)
        if args and args.keys() == {"args", "kwargs"} and isinstance(args["kwargs"], dict):
            args = None if args["args"] else args["kwargs"]
        self.args = args
        message = mapping(made)
        ids = ("tool_call_id", "data.tool_call_id", "kwargs.tool_call_id")
        if is_message(message) and (message.get("role") or first(message, *ids) is not None):
            self.result = next((r for said in read_messages([message]) for r in said.results), None)
        elif made is not None:
            self.result = LoggedResult("", "", result_in(made))
        if self.result:
            self.call_id = self.call_id or self.result.id
            self.error = as_text(self.result.value) if self.result.error else self.error

    def of_trace(self, trace: Any, thread: Any = None, score: float | None = None) -> LogFragment:
        return LogFragment("trace", str(trace or ""), self, str(thread) if thread else None, score)


def span_kind(label: Any, *, root: bool) -> SpanKind:
    """Classify a span by its tracer's label. Any other span at the root stands for the agent."""
    return _KINDS.get(str(label).strip('"').lower(), "agent" if root else "step")


def _text(value: Any, *, inside: bool) -> str:
    """Return a value if it is text or, with `inside`, the first of its fields that is."""
    opened = inside and isinstance(value, dict) and not is_message(value)
    values = value.values() if opened else [value]
    return next((text for text in values if isinstance(text, str)), "")


def _is_schema(message: Any) -> bool:
    content = mapping(message).get("content")
    keys = content.keys() if isinstance(content, dict) else set()
    return bool(keys & {"function", "input_schema"}) and "tool_call_id" not in message

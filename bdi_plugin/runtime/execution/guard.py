"""Wraps every tool call with the step hooks, approval, timing and capture of its result."""

import functools
import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, interrupt

from bdi_plugin.catalog.tool import Tool
from bdi_plugin.effects import Effect, Work, invoking, run_async, run_sync
from bdi_plugin.langgraph_compat import ToolInvocationError, ToolOutputMixin
from bdi_plugin.plain_data import convert, decode_json, is_json, jsonable
from bdi_plugin.plans.values import as_text
from bdi_plugin.records.run import Call
from bdi_plugin.records.tool_results import (
    FAILED,
    NOTE,
    REJECTED,
    TIMED_OUT,
    WITHHELD,
    fingerprint,
    with_outcome,
)
from bdi_plugin.runtime.execution.attempts import OverdueError, attempt, holding, is_timeout
from bdi_plugin.verification.step_hooks import Verdict

log = logging.getLogger(__name__)

_KEY: ContextVar[str | None] = ContextVar("bdi_idempotency_key", default=None)

_CAPTURE: ContextVar[tuple[list[Any], dict[str, Any]]] = ContextVar("bdi_capture")


def idempotency_key() -> str | None:
    """Return a key for the current tool call that stays the same if it is retried or resumed.

    Call it inside a tool, and pass the key to the service that the tool calls.

    Returns:
        The key, or None outside a tool call that `BDI` or `BDIMiddleware` is handling.
    """
    return _KEY.get()


@dataclass
class ToolCallGuard:
    """Wraps one tool call. With no `before` hook, it neither vetoes nor asks for approval."""

    call: Call
    tool: Tool
    key: str
    """The call's idempotency key."""
    before: Callable[[Call], Verdict] | None = None
    after: Callable[[Call], str | None] | None = None
    slots: Sequence[threading.Semaphore] = ()
    edited: bool = False
    """Whether middleware or a person changed the call after it was requested."""
    first: Call | None = None
    """The finished write that this call repeats, whose result it gets without running."""
    observe: Callable[[dict[str, Any]], None] = lambda note: None
    """Is told what was seen at the tool, because wrappers can drop that from the message."""
    marks: dict[str, list[str]] = field(default_factory=dict)
    """The rules that the call broke. See `Verdict.marks`."""

    def around(
        self, request: ToolCallRequest, handle: Callable[[ToolCallRequest], Effect]
    ) -> Work[Any]:
        """Make the call through `handle`. A veto or rejection returns an error `ToolMessage`."""
        if self.before is not None:
            if reason := self._refusal(self.call):
                return self._reply("vetoed", f"Not run: {reason}")
            if self.first is not None:
                return self._reply("reused", as_text(self.first.result))
            if self.tool.traits.approval and not self._approved():
                return self._reply("rejected", REJECTED)
        if request.tool is None:
            self.observe(self.marks)
        else:
            request = request.override(tool=self._proxy(request.tool))
        try:
            result = yield handle(request)
        except GraphBubbleUp:
            raise
        except Exception as error:
            if self.call.step is None:
                raise
            return self._failure(error)
        for message in replies_to(result, self.call.id) if self.after else ():
            done = with_outcome(self.call, message, self.tool)
            if self.after and done.status == "ok" and (reason := self.after(done)):
                return self._reply("withheld", f"{WITHHELD}: {reason}")
        return result

    def _refusal(self, call: Call) -> str | None:
        if self.before is None:
            return None
        verdict = self.before(call)
        self.marks = verdict.marks
        for rule in self.marks.get("flagged_by", ()):
            log.warning("A call of `%s` breaks the log-only rule `%s`", call.tool, rule)
        return verdict.reason

    def _approved(self) -> bool:
        answer = interrupt({"tool": self.call.tool, "args": self.call.args, "step": self.call.step})
        return (answer.get("type") if isinstance(answer, dict) else answer) in (True, "approve")

    def _reply(self, status: str, text: str) -> ToolMessage:
        return ToolMessage(
            text,
            name=self.call.tool,
            tool_call_id=self.call.id,
            status="success" if status == "reused" else "error",
            response_metadata={NOTE: {"status": status, **self.marks}},
        )

    def _failure(self, error: Exception) -> ToolMessage:
        """Report a planned call's exception so that outer wrappers see it but the run goes on.

        It is re-raised as a subclass of both its own type and `ToolInvocationError`, which
        `ToolNode` turns into an error message if nothing else handles it first. If no such subclass
        can be made, or a write timed out and so must not be retried, the error message is returned
        instead.
        """
        text = f"{TIMED_OUT if is_timeout(error) else FAILED}: {type(error).__name__}: {error}"
        try:
            kind: Any = type(
                type(error).__name__, (type(error), ToolInvocationError), _mimic_attributes(error)
            )
            twin = kind.__new__(kind, *error.args)
            twin.__dict__.update(error.__dict__, message=text)
            twin.args = error.args
        except (TypeError, AttributeError):
            twin = None
        unsafe = is_timeout(error) and not self.tool.traits.read_only
        if twin is None or getattr(twin, "message", None) != text or unsafe:
            return self._reply("timeout" if is_timeout(error) else "error", text)
        raise twin from error

    def _proxy(self, tool: BaseTool) -> BaseTool:
        """Copy the tool so that `_call` sees the final arguments, which wrappers may edit."""
        return tool.model_copy(
            update={
                "invoke": lambda given, config=None: run_sync(self._call(tool, given, config)),
                "ainvoke": lambda given, config=None: run_async(self._call(tool, given, config)),
            }
        )

    def _call(self, tool: BaseTool, given: dict[str, Any], config: Any) -> Work[Any]:
        call, declared = self.call, self.tool.takes.fields
        args = {k: v for k, v in given["args"].items() if k in call.args or k in declared}
        edited = args != call.args
        if edited and (reason := self._refusal(call.but(args=jsonable(args)))):
            return self._reply("vetoed", f"Not run: {reason}")
        raw: list[Any] = []
        # LangChain swallows an argument that is named `config`, so it is passed separately.
        capture = _CAPTURE.set((raw, {"config": args["config"]} if "config" in args else {}))
        tool = _capturing(tool)
        token, started, clock = _KEY.set(self.key), time.time(), time.perf_counter()
        self.observe(self.marks)
        try:
            if call.step is None:
                result = yield invoking(tool, given, config)
            else:
                result = yield from holding(
                    self.slots, attempt(tool, self.tool.traits, given, config)
                )
        except OverdueError as error:
            result = self._reply("timeout", f"{TIMED_OUT}: {error}. It may still take effect.")
        except Exception as error:
            self.observe({**self.marks, "timed_out": is_timeout(error)})
            raise
        finally:
            _KEY.reset(token)
            _CAPTURE.reset(capture)
        raw = raw[-1:]
        if tool.response_format != "content":
            raw = [pair[0] for pair in raw if isinstance(pair, tuple) and not is_json(pair[0])]
        seen = {"started": started, "seconds": time.perf_counter() - clock, **self.marks}
        made = {"tool": call.tool, "args": jsonable(args)} if edited or self.edited else {}
        for message in replies_to(result, call.id):
            note = {**message.response_metadata.get(NOTE, {}), **seen, **fingerprint(message)}
            self.observe(note := {**note, **_value_note(raw)})
            message.response_metadata[NOTE] = {**note, **made}
        return result


def _mimic_attributes(error: Exception) -> dict[str, Any]:
    """Return the class attributes that make a new exception class look like `error`."""

    def borrowed(_: Any, name: str) -> Any:
        return getattr(error, name)

    return {
        "__module__": type(error).__module__,
        "__str__": lambda _: str(error),
        "__getattr__": borrowed,
    }


def replies_to(result: Any, call_id: str) -> Iterator[ToolMessage]:
    """Yield the `ToolMessage`s for a call from a tool's output: a message, `Command` or list."""
    if isinstance(result, ToolMessage):
        if result.tool_call_id == call_id:
            yield result
    elif isinstance(result, Command) and isinstance(result.update, dict):
        yield from replies_to(result.update.get("messages"), call_id)
    elif isinstance(result, list):
        for item in result:
            yield from replies_to(item, call_id)


def _capturing(tool: BaseTool) -> BaseTool:
    """Copy a tool so that its raw return value is captured before LangChain turns it into text."""
    kind = type(tool)
    if kind is StructuredTool:
        functions = {name: getattr(tool, name) for name in ("func", "coroutine")}
    elif all(getattr(kind, name) is getattr(BaseTool, name) for name in ("run", "arun")):
        own_async = kind._arun is not BaseTool._arun
        functions = {"_run": tool._run, "_arun": tool._arun if own_async else None}
    else:
        return tool
    try:
        update = {
            key: _wrapped(one, key in ("func", "_run")) for key, one in functions.items() if one
        }
    except TypeError:  # It cannot be hashed.
        return tool
    return tool.model_copy(update=update)


@functools.lru_cache(maxsize=1024)
def _wrapped(function: Any, synchronous: bool) -> Any:
    """Wrap a function to capture its result. Cached, as LangChain caches signatures by function."""

    def call(*args: Any, **kwargs: Any) -> Any:
        raw, restored = _CAPTURE.get()
        raw.append(value := function(*args, **{**restored, **kwargs}))
        return value

    async def acall(*args: Any, **kwargs: Any) -> Any:
        raw, restored = _CAPTURE.get()
        raw.append(value := await function(*args, **{**restored, **kwargs}))
        return value

    return functools.wraps(function)(call if synchronous else acall)


def _value_note(raw: list[Any]) -> dict[str, Any]:
    """Return the metadata that holds a tool's value, if that cannot be read from the message."""
    if not raw or isinstance(value := raw[0], ToolOutputMixin):
        return {}
    if isinstance(value, list) and any(isinstance(item, ToolOutputMixin) for item in value):
        return {}
    # Content blocks aside, LangChain writes JSON where it can and `str` where it cannot. Text that
    # holds a JSON object or list is still read as data, but text such as "12" is not.
    readable = not isinstance(value, str) or isinstance(decode_json(value), str | dict | list)
    if readable and is_json(value):
        return {}
    data, inexact = convert(value)
    return {"value": data, "inexact": inexact} if inexact else {"value": data}

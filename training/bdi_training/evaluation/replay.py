"""Replays logged conversations, turn by turn, through a real `create_agent` agent.

Each turn gets the logged history before it. Tools return the logged results, and no real tool is
called. The host stands for the logged agent: it makes whichever logged calls are still missing,
one at a time, and then answers.
"""

import math
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from bdi_plugin import BDIMiddleware, Catalog, Limits, Run, Store, hookimpl
from bdi_plugin.extend import (
    CONTROL,
    Call,
    Conversation,
    Exchange,
    Thread,
    messages_of,
    went_through,
)
from bdi_training.environments.logged_turns import comparable, with_undeclared
from bdi_training.environments.replay import logged_tool

AT_ONCE = 16
"""Conversations replayed together. The KV cache has a row for each, up to a power of two."""

_TURN: ContextVar["_LoggedTurn"] = ContextVar("bdi_logged_turn")


class PlannedCall(NamedTuple):
    """A call that the planner made."""

    confidence: float
    writes: bool
    logged: bool
    """Whether the logged agent made it too."""


class ReplayedTurn(NamedTuple):
    """The result of replaying one logged turn."""

    run_id: str
    """The id of the logged run."""
    logged: int
    """How many calls the logged agent made."""
    planned: tuple[PlannedCall, ...]
    big_calls: int
    """The number of calls to any model other than the adapter."""
    run: Run

    @property
    def matches(self) -> bool:
        """Whether the planner made exactly the logged calls, which may be none."""
        return len(self.planned) == self.logged and all(call.logged for call in self.planned)

    @property
    def planner_seconds(self) -> float:
        return sum(turn.seconds for turn in self.run.turns if turn.kind != "host")


class _LoggedTurn:
    def __init__(self, exchange: Exchange) -> None:
        self.calls = [c for c in exchange.calls if went_through(c) and c.tool not in CONTROL]
        self.missing, self.reply = list(self.calls), exchange.reply
        self.asked: list[Call] = []
        self.run = Run()
        self._lock = threading.Lock()

    def result(self, tool: str, args: dict[str, Any]) -> Any:
        """Return the logged result for a call.

        If the arguments differ from the log's, as in a reworded search, the result is that of the
        first logged call of the tool that has not been matched yet.
        """
        with self._lock:
            same = [call for call in self.missing if call.tool == tool]
            key = comparable(tool, args)
            if twin := next((c for c in same if comparable(tool, c.args) == key), None):
                self.missing = [call for call in self.missing if call is not twin]
        if not same:
            raise LookupError("the logged agent did not make this call")
        return (twin or same[0]).result

    def host_reply(self) -> AIMessage:
        for call in self.missing:
            if not any(call is other for other in self.asked):
                self.asked.append(call)
                asked = {"name": call.tool, "args": call.args, "id": uuid.uuid4().hex[:9]}
                return AIMessage("", tool_calls=[asked])
        return AIMessage(self.reply)


class _LoggedHost(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "logged-agent"

    def bind_tools(self, tools: Sequence[Any], **_: Any) -> Any:
        return self

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=_TURN.get().host_reply())])


class ReplayAgent:
    """An agent with the logged tools, and a planner under test in its middleware.

    Its runs are not kept, unless it is given a `store`.
    """

    def __init__(
        self,
        planner: Any,
        catalog: Catalog,
        conversations: Sequence[Conversation],
        store: Store | None = None,
    ) -> None:
        self.catalog = with_undeclared(catalog, conversations)
        # A planner is judged by its first attempt.
        options: Any = {"store": store or False, "library": False, "limits": Limits(retries=0)}
        middleware = BDIMiddleware(planner, plugins=[self], **options)
        tools = [logged_tool(t.to_dict(), partial(_logged_result, t.name)) for t in self.catalog]
        self.agent = create_agent(_LoggedHost(), tools, middleware=[middleware])

    @hookimpl
    def bdi_score(self, run: Run) -> None:
        _TURN.get().run = run

    def replay(
        self,
        conversations: Sequence[Conversation],
        at_once: int = AT_ONCE,
        deadline: float = math.inf,
    ) -> Iterator[list[ReplayedTurn]]:
        """Replay each conversation's turns that were scored as right, and yield their results.

        No turn starts after `deadline`, which is a `time.monotonic()` value.
        """

        def whole(conversation: Conversation) -> list[ReplayedTurn]:
            thread, turns = conversation.thread, conversation.taught.items()
            name = uuid.uuid4().hex
            return [self._turn(thread, name, *one) for one in turns if time.monotonic() < deadline]

        with ThreadPoolExecutor(at_once) as pool:
            yield from pool.map(whole, conversations)

    def _turn(self, thread: Thread, name: str, at: int, run_id: str) -> ReplayedTurn:
        _TURN.set(turn := _LoggedTurn(thread.exchanges[at]))
        asked = Exchange(thread.exchanges[at].request)
        given: Any = messages_of(Thread((*thread.exchanges[:at], asked), thread.instructions))
        config: Any = {"recursion_limit": 10_000, "configurable": {"thread_id": name}}
        self.agent.invoke({"messages": given}, config)
        run, left = turn.run, Counter(comparable(call.tool, call.args) for call in turn.calls)
        confidences = [one for stage in run.turns for one in stage.step_confidences or ()]
        own = [c for c in run.steps if c.step and c.attempted and c.tool not in CONTROL]
        planned = []
        for call in sorted(own, key=lambda call: _number(call.step)):
            left[key := comparable(call.tool, call.args)] -= 1
            known = confidences[_number(call.step) - 1 :][:1] or [run.turns[0].confidence or 0.0]
            planned.append(PlannedCall(known[0], self.catalog.writes(call.tool), left[key] >= 0))
        big = sum(one.kind != "stage" and not one.adapter for one in run.turns)
        return ReplayedTurn(run_id, len(turn.calls), tuple(planned), big, run)


def _number(step: str | None) -> int:
    """Return a step's number, or 0. An adapter names its steps s1, s2, … as it writes them."""
    return int(step[1:]) if step and step[1:].isdecimal() else 0


def _logged_result(tool: str, args: dict[str, Any]) -> Any:
    return _TURN.get().result(tool, args)

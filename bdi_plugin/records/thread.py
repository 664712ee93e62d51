"""`Thread`: the conversation so far, in the form that live runs, imports and replay all use."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from bdi_plugin.plain_data import reports_failure
from bdi_plugin.records.run import Call, Run


@dataclass(frozen=True)
class Exchange:
    """One turn of a conversation: the user's message, the calls made for it, and the reply."""

    request: str
    calls: tuple[Call, ...] = ()
    reply: str = ""

    @classmethod
    def of(cls, run: Run) -> Exchange:
        """Build the exchange that a run records, leaving out calls that are still pending."""
        calls = tuple(call for call in run.steps if call.status != "pending")
        return cls(run.request, calls, run.answer)


@dataclass(frozen=True)
class Thread:
    """What was said in a conversation, and every call with its arguments, result and status.

    It is built from the messages, so it needs no checkpointer. During a run, the last exchange is
    the turn in progress.
    """

    exchanges: tuple[Exchange, ...] = ()
    instructions: str = ""
    """The system prompt."""

    @cached_property
    def calls(self) -> tuple[Call, ...]:
        """The calls of every turn so far, oldest first, whether or not they succeeded."""
        return tuple(call for exchange in self.exchanges for call in exchange.calls)

    def latest(self, tool: str, **args: Any) -> Call | None:
        """Find the latest call of a tool that succeeded and reported no error.

        Args:
            tool: The tool's name.
            **args: Values that the call's arguments must have had.

        Returns:
            The call, or None if there is none.
        """
        own = (call for call in reversed(self.calls) if call.tool == tool and _is_good(call))
        return next((c for c in own if all(c.args.get(k) == v for k, v in args.items())), None)

    @property
    def last_user_message(self) -> str:
        """The text of the user's latest message."""
        return self.exchanges[-1].request if self.exchanges else ""

    @property
    def spoken(self) -> str:
        """The text of all messages from the user and the assistant."""
        return "\n".join(text for one in self.exchanges for text in (one.request, one.reply))

    @cached_property
    def seen(self) -> dict[str, Any]:
        """The values of `seen.TOOL`: each tool's latest good result before the last turn."""
        return {tool: call.result for tool, call in self._seen_calls.items()}

    @cached_property
    def _seen_calls(self) -> dict[str, Call]:
        earlier = (call for exchange in self.exchanges[:-1] for call in exchange.calls)
        return {call.tool: call for call in earlier if _is_good(call)}

    def then(self, exchange: Exchange) -> Thread:
        """Return a copy of this thread with `exchange` added as its last turn."""
        return replace(self, exchanges=(*self.exchanges, exchange))


def _is_good(call: Call) -> bool:
    return call.succeeded and not reports_failure(call.result)

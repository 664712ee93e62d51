"""Makes one planned call, within its tool's concurrency limit, timeout and retries."""

import asyncio
import threading
from collections.abc import Iterable
from concurrent.futures import wait
from typing import Any

from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from pydantic import ValidationError

from bdi_plugin.catalog.traits import Traits
from bdi_plugin.effects import Effect, Work, in_thread, sleeping

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
_POLL_SECONDS = 0.002


class OverdueError(TimeoutError):
    """A call passed its tool's timeout. A synchronous tool may still be running."""


def holding(slots: Iterable[threading.Semaphore], work: Work[Any]) -> Work[Any]:
    """Run `work` while holding the semaphores, which threads and event loops can all share."""
    held = []
    try:
        for slot in slots:
            yield Effect(slot.acquire, lambda slot=slot: _acquire(slot))  # type: ignore[misc]
            held.append(slot)
        return (yield from work)
    finally:
        for slot in held:
            slot.release()


async def _acquire(slot: threading.Semaphore) -> None:
    while not slot.acquire(blocking=False):
        await asyncio.sleep(_POLL_SECONDS)


def attempt(tool: BaseTool, traits: Traits, given: Any, config: Any) -> Work[Any]:
    """Call a tool with its declared timeout and retries. A timed-out write is never retried."""
    for number in range(traits.retries):
        try:
            result = yield _once(tool, traits.timeout, given, config)
        except (GraphBubbleUp, ValidationError):
            raise
        except Exception as error:
            if is_timeout(error) and not traits.read_only:
                raise
        else:
            if getattr(result, "status", None) != "error" or not traits.read_only:
                return result
        yield sleeping(min(_FIRST_PAUSE * 2**number, _LONGEST_PAUSE))
    return (yield _once(tool, traits.timeout, given, config))


def is_timeout(error: BaseException) -> bool:
    """Return whether an exception, or one in its chain of causes, is a timeout.

    It goes by class name, because each HTTP client has its own class and tools often wrap it.
    """
    chain: list[BaseException] = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return any("Timeout" in kind.__name__ for one in chain for kind in type(one).__mro__)


def _once(tool: BaseTool, timeout: float | None, given: Any, config: Any) -> Effect:
    overdue = OverdueError(f"no result after {timeout} s")

    def call() -> Any:
        return tool.invoke(given, config)

    def run() -> Any:
        if timeout is None:
            return call()
        if not wait([future := in_thread(call)], timeout).done:
            raise overdue
        return future.result()

    async def arun() -> Any:
        # The event loop's own pool is small, and would make a wide plan queue.
        only_sync = getattr(tool, "coroutine", True) is None
        pending = asyncio.wrap_future(in_thread(call)) if only_sync else tool.ainvoke(given, config)
        try:
            async with asyncio.timeout(timeout) as limit:
                return await pending
        except TimeoutError as error:
            raise overdue if limit.expired() else error from None

    return Effect(run, arun)

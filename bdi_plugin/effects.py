"""Lets one body of code run both with and without an event loop.

Such code is a generator. Wherever it would wait, it yields an `Effect` and gets back the result.
"""

import asyncio
import contextvars
import threading
import time
from collections.abc import Awaitable, Callable, Generator, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

CANCELLED = (asyncio.CancelledError, KeyboardInterrupt)
"""What an effect raises when the caller stops waiting for the run."""

NO_STREAM: Any = {"tags": ["nostream"]}
"""This config keeps a call's tokens out of the user's stream. Callbacks still see the call."""


class Effect(NamedTuple):
    """An operation to wait for, in its sync (`run`) and async (`arun`) forms."""

    run: Callable[[], Any]
    arun: Callable[[], Awaitable[Any]]


Work = Generator[Effect, Any, T]


def blocking(function: Callable[[], Any]) -> Effect:
    return Effect(function, lambda: asyncio.to_thread(function))


def invoking(runnable: Any, *args: Any) -> Effect:
    return Effect(lambda: runnable.invoke(*args), lambda: runnable.ainvoke(*args))


def calling(handler: Callable[[Any], Any]) -> Callable[[Any], Effect]:
    """Wrap a middleware's handler as an effect. LangChain passes a sync or async one as needed."""
    return lambda request: Effect(lambda: handler(request), lambda: handler(request))


def sleeping(seconds: float) -> Effect:
    return Effect(lambda: time.sleep(seconds), lambda: asyncio.sleep(seconds))


def within(seconds: float, effect: Effect, what: str) -> Effect:
    """Make an effect raise `TimeoutError` after some seconds. 0 means no limit.

    A thread cannot be stopped, so a blocking effect goes on in the background.
    """
    overdue = TimeoutError(f"{what} took longer than {seconds:g} s")

    def run() -> Any:
        if not wait([future := in_thread(effect.run)], seconds).done:
            raise overdue
        return future.result()

    async def arun() -> Any:
        try:
            async with asyncio.timeout(seconds) as limit:
                return await effect.arun()
        except TimeoutError as error:
            raise overdue if limit.expired() else error from None

    return Effect(run, arun) if seconds else effect


def detached(function: Callable[[], Any]) -> Effect:
    """Like `blocking`, for a function that may hang: it takes no thread from the loop's pool."""
    return Effect(function, lambda: asyncio.wrap_future(in_thread(function)))


def together(works: Sequence[Work[Any]]) -> Effect:
    """Return an effect that runs the generators concurrently and gives a list of their results."""

    def run() -> list[Any]:
        return [
            future.result() for future in [in_thread(partial(run_sync, work)) for work in works]
        ]

    return Effect(run, lambda: asyncio.gather(*map(run_async, works)))


def in_thread(function: Callable[[], T]) -> Future[T]:
    """Run a function on a new daemon thread, so it never queues in a pool or delays exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return future


def run_sync(work: Work[T]) -> T:
    """Drive a generator to its result, blocking on each effect that it yields."""
    resume: Any = work.send
    value = None
    while True:
        try:
            effect = resume(value)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        try:
            resume, value = work.send, effect.run()
        except BaseException as error:
            resume, value = work.throw, error


async def run_async(work: Work[T]) -> T:
    """Drive a generator to its result, awaiting each effect that it yields."""
    resume: Any = work.send
    value = None
    while True:
        try:
            effect = resume(value)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        try:
            resume, value = work.send, await effect.arun()
        except BaseException as error:
            resume, value = work.throw, error

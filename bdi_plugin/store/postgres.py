"""The PostgreSQL engine, on which no wait is endless, and which works behind a pooler.

PgBouncer in transaction mode shares a session between clients, so it rules out prepared statements
and a session's `statement_timeout`. Nor could that setting help with a server that has frozen.
"""

import time
from collections.abc import Generator
from contextlib import suppress
from typing import Any

import psycopg
import sqlalchemy as sa

_DEFAULTS = {"connect_timeout": 3, "tcp_user_timeout": 10_000, "keepalives_idle": 30}


class _Connection(psycopg.Connection[Any]):
    """A connection that gives up on any exchange with the server after `seconds`."""

    seconds = 10.0

    def wait(self, gen: Any, *args: Any, **options: Any) -> Any:
        try:
            return super().wait(_until(time.monotonic() + self.seconds, gen), *args, **options)
        except TimeoutError:
            # Without a cancel, a server that waits for a lock would keep the session for as long.
            if psycopg.capabilities.has_cancel_safe():
                with suppress(psycopg.Error):
                    self.cancel_safe(timeout=1)
            self.pgconn.finish()
            raise psycopg.OperationalError(f"no answer came in {self.seconds:g} seconds") from None


def _until(deadline: float, exchange: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """Pass an exchange through. psycopg resumes it ten times a second, even if nothing arrives."""
    try:
        wanted = next(exchange)
        while time.monotonic() < deadline:
            wanted = exchange.send((yield wanted))
    except StopIteration as stop:
        return stop.value
    raise TimeoutError


def postgres_engine(url: sa.URL, seconds: float) -> sa.Engine:
    """Create an engine in autocommit mode, whose statements may each take `seconds`."""
    options = {key: value for key, value in _DEFAULTS.items() if key not in url.query}
    engine = sa.create_engine(
        url,
        connect_args={**options, "autocommit": True, "prepare_threshold": None},
        pool_timeout=seconds,
        pool_use_lifo=True,
        use_native_hstore=False,
    )

    @sa.event.listens_for(engine, "do_connect")
    def connect(_dialect: Any, _record: Any, args: Any, given: Any) -> _Connection:
        return _Connection.connect(*args, **given)

    @sa.event.listens_for(engine, "connect", insert=True)
    def configure(connection: _Connection, _: Any) -> None:
        connection.seconds = seconds
        # A pooler makes up the process id that it announces, so a true one means there is none.
        [(process,)] = connection.execute("SELECT pg_backend_pid()").fetchall()
        if process == connection.info.backend_pid:
            connection.prepare_threshold = 5

    @sa.event.listens_for(engine, "checkout")
    def check(connection: _Connection, *_: Any) -> None:
        # This finds a connection that the server has closed, without the round trip of a ping.
        # The first read takes the server's farewell, and the second meets the end of the stream.
        try:
            connection.pgconn.consume_input()
            connection.pgconn.consume_input()
        except psycopg.OperationalError as error:
            raise sa.exc.DisconnectionError from error
        connection.seconds = seconds

    return engine

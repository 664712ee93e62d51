"""Turns runs into rows and back."""

import hashlib
import json
import os
import socket
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from lru import LRU

from bdi_plugin.records.run import Feedback, Run
from bdi_plugin.store import tables

_LEFT_OUT: Any = {"tools": True, "feedback": True, "turns": {"__all__": {"briefing"}}}
_CACHED = 256


def this_process() -> str:
    return f"{_machine()}/{os.getpid()}"


@cache
def _machine() -> str:
    """Identify this machine by host name and PID namespace, since containers can share a name."""
    space = ""
    with suppress(OSError):
        space = f":{Path('/proc/self/ns/pid').stat().st_ino}"
    return socket.gethostname() + space


def _has_died(process: str) -> bool:
    machine, _, pid = process.rpartition("/")
    if machine != _machine() or os.name != "posix" or not pid.isdigit():
        return False
    try:
        os.kill(int(pid), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def without_nul(text: str) -> str:
    """Replace NUL characters, which PostgreSQL refuses in text."""
    return text.replace("\0", "\ufffd")


class Rows:
    """Encodes and decodes runs. Catalogs and briefings are shared, and stored once by hash.

    `clean` redacts a catalog or a briefing. Its result is cached.
    """

    def __init__(self, clean: Callable[[Any], Any]) -> None:
        self.clean = clean
        self._encoded: LRU[object, tuple[Any, str, str]] = LRU(_CACHED)
        self._decoded: LRU[str, Any] = LRU(_CACHED)

    def encode(self, run: Run) -> tuple[dict[str, Any], dict[str, str]]:
        """Return the run's row, and the shared texts that the row refers to, by hash."""
        texts: dict[str, str] = {}

        def shared(value: Any) -> str | None:
            if not value:
                return None
            # Runs share one catalog list. The cache holds on to it, so that its `id` is not reused.
            key = value if isinstance(value, str) else id(value)
            if (known := self._encoded.get(key)) is None:
                body = json.dumps(self.clean(value))
                known = (value, hashlib.sha256(body.encode()).hexdigest()[:32], body)
                self._encoded[key] = known
            texts[known[1]] = known[2]
            return known[1]

        links = json.dumps([shared(run.tools), *(shared(turn.briefing) for turn in run.turns)])
        record = run.model_dump_json(exclude=_LEFT_OUT)
        row = {
            **{name: getattr(run, name) for name in ("created", "mode", "status", "adapter")},
            **{name: getattr(run, name) for name in ("model_calls", "tokens", "seconds")},
            "id": without_nul(run.id),
            "namespace": without_nul(run.namespace),
            "thread": run.thread and without_nul(run.thread),
            "request": without_nul(run.request[:1000]),
            "rated": False,
            "body": f'{{"texts":{links},"run":{record}}}',
        }
        return row, texts

    def decode(self, connection: sa.Connection, rows: Sequence[Any]) -> list[Run]:
        given: dict[str, list[Feedback]] = defaultdict(list)
        if rated := [row.id for row in rows if row.rated]:
            column = tables.feedback.c
            query = sa.select(column.run, column.body).where(column.run.in_(rated))
            for run_id, body in connection.execute(query.order_by(column.seq)):
                given[run_id].append(Feedback.model_validate_json(body))
        return [self._run(connection, row, given[row.id]) for row in rows]

    def _run(self, connection: sa.Connection, row: Any, feedback: list[Feedback]) -> Run:
        stored = json.loads(row.body)
        record = stored["run"]
        tools, *briefings = (key and self._text(connection, key) for key in stored["texts"])
        for turn, briefing in zip(record["turns"], briefings, strict=True):
            turn["briefing"] = briefing or ""
        crashed = row.status == "running" and _has_died(record["process"])
        record["status"] = "crashed" if crashed else row.status
        return Run.model_validate(record).but(tools=tools or [], feedback=feedback)

    def _text(self, connection: sa.Connection, key: str) -> Any:
        if (value := self._decoded.get(key)) is None:
            query = sa.select(tables.texts.c.body).where(tables.texts.c.hash == key)
            value = json.loads(connection.execute(query).scalar_one())
            self._decoded[key] = value
        return value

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
from typing import Any, NamedTuple

import sqlalchemy as sa
from lru import LRU

from bdi_plugin.records.run import Feedback, Run
from bdi_plugin.store import tables
from bdi_plugin.store.errors import RefusedError
from bdi_plugin.store.messages import hashes_in, pack, read_texts, unpack
from bdi_plugin.store.search_text import search_text

_LEFT_OUT: Any = {"tools": True, "feedback": True, "turns": {"__all__": {"briefing"}}}
_PACKED: Any = {
    **_LEFT_OUT,
    "instructions": True,
    "history": True,
    "turns": {"__all__": {"briefing", "prompt"}},
}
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


class Encoded(NamedTuple):
    """A run as the database takes it."""

    row: dict[str, Any]
    texts: dict[str, str]
    """The catalog and briefings that the row refers to, by hash."""
    messages: dict[str, str]
    """The messages that the row refers to, by hash."""


class Rows:
    """Encodes and decodes runs. Catalogs and briefings are shared, and stored once by hash.

    `clean` redacts a catalog or a briefing. `forgotten_at` changes when stored briefings may have.
    """

    def __init__(self, clean: Callable[[Any], Any], forgotten_at: Callable[[], int]) -> None:
        self.clean, self._forgotten_at = clean, forgotten_at
        self._encoded: LRU[object, tuple[Any, str, str]] = LRU(_CACHED)
        self._decoded: LRU[tuple[str, int], Any] = LRU(_CACHED)

    def encode(self, run: Run) -> Encoded:
        """Encode a run, or raise `RefusedError` if it holds what JSON cannot."""
        try:
            return self._encode(run)
        except (ValueError, TypeError, RecursionError) as error:
            raise RefusedError(f"the run cannot be written as JSON: {error}") from error

    def _encode(self, run: Run) -> Encoded:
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
        packed = pack(run)
        record = run.model_dump_json(exclude=_PACKED if packed else _LEFT_OUT)
        if packed:
            outline = json.dumps(packed.outline, ensure_ascii=False, separators=(",", ":"))
            record += f',"messages":{outline}'
        row = {
            **{name: getattr(run, name) for name in ("created", "mode", "status", "adapter")},
            **{name: getattr(run, name) for name in ("model_calls", "tokens", "seconds", "agent")},
            "calls": search_text((call.tool, call.args) for call in run.steps),
            "id": without_nul(run.id),
            "namespace": without_nul(run.namespace),
            "thread": run.thread and without_nul(run.thread),
            "request": without_nul(run.request[:1000]),
            "rated": False,
            "conversation": packed and packed.conversation,
            "body": f'{{"texts":{links},"run":{record}}}',
        }
        return Encoded(row, texts, packed.texts if packed else {})

    def decode(self, connection: sa.Connection, rows: Sequence[Any]) -> list[Run]:
        given: dict[str, list[Feedback]] = defaultdict(list)
        if rated := [row.id for row in rows if row.rated]:
            column = tables.feedback.c
            query = sa.select(column.run, column.body).where(column.run.in_(rated))
            for run_id, body in connection.execute(query.order_by(column.seq)):
                given[run_id].append(Feedback.model_validate_json(body))
        bodies = [json.loads(row.body) for row in rows]
        wanted: dict[str, set[str]] = defaultdict(set)
        for row, body in zip(rows, bodies, strict=True):
            wanted[row.conversation] |= hashes_in(body.get("messages", []))
        said = {key: read_texts(connection, key, some) for key, some in wanted.items() if some}
        runs, since = [], self._forgotten_at()
        for row, body in zip(rows, bodies, strict=True):
            if "messages" in body:
                unpack(body["run"], body["messages"], said.get(row.conversation, {}))
            texts = [key and self._text(connection, key, since) for key in body["texts"]]
            runs.append(self._run(row, body["run"], texts, given[row.id]))
        return runs

    def _run(
        self, row: Any, record: dict[str, Any], texts: list[Any], feedback: list[Feedback]
    ) -> Run:
        tools, *briefings = texts
        for turn, briefing in zip(record["turns"], briefings, strict=True):
            turn["briefing"] = briefing or ""
        crashed = row.status == "running" and _has_died(record["process"])
        record["status"] = "crashed" if crashed else row.status
        return Run.model_validate(record).but(tools=tools or [], feedback=feedback)

    def _text(self, connection: sa.Connection, key: str, since: int) -> Any:
        if (value := self._decoded.get((key, since))) is None:
            query = sa.select(tables.texts.c.body).where(tables.texts.c.hash == key)
            value = json.loads(connection.execute(query).scalar_one())
            self._decoded[key, since] = value
        return value

"""Reads the threads in the file of LangGraph's `SqliteSaver`, as plain data.

The file is opened read-only, and none of the classes that it names is imported.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import ormsgpack

from bdi_plugin.logs.messages.types import Skipped
from bdi_plugin.plain_data import jsonable

_THREAD = "thread_id = ? AND checkpoint_ns = ''"


def saved_threads(path: str) -> Iterator[dict[str, Any] | Skipped | ValueError]:
    """Yield a record for each thread, with every message that its latest branch ever held."""
    with closing(sqlite3.connect(f"{Path(path).resolve().as_uri()}?mode=ro", uri=True)) as db:
        if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'checkpoints'").fetchone():
            raise ValueError("the database has no table of LangGraph checkpoints")
        for thread, subgraph in db.execute(
            "SELECT DISTINCT thread_id, checkpoint_ns FROM checkpoints"
        ):
            try:
                if subgraph:
                    yield Skipped("checkpoints of a subgraph")
                else:
                    yield {"thread_id": thread, "messages": jsonable(_messages(db, thread))}
            except (ValueError, TypeError, LookupError, AttributeError) as error:
                yield ValueError(f"the thread {thread} cannot be read: {error}")


def _messages(db: sqlite3.Connection, thread: str) -> list[Any]:
    """Gather messages from every checkpoint, since a summary or a trim removes earlier ones."""
    query = f"SELECT checkpoint_id, parent_checkpoint_id FROM checkpoints WHERE {_THREAD}"
    parents = dict(db.execute(query, (thread,)))
    branch, at = [], max(parents)
    while at in parents:
        branch.append(at)
        at = parents.pop(at)
    kept: dict[Any, Any] = {}
    written: list[Any] = []
    for at in reversed(branch):
        query = f"SELECT type, checkpoint FROM checkpoints WHERE {_THREAD} AND checkpoint_id = ?"
        checkpoint = _unpacked(*db.execute(query, (thread, at)).fetchone())
        held = checkpoint["channel_values"].get("messages")
        # A `DeltaChannel` saves only what each step wrote.
        listed = enumerate(held) if isinstance(held, list) else enumerate(written, len(kept))
        for position, message in listed:
            message = _as_dict(message)
            if message.get("type") != "remove" and not _is_summary(message, kept):
                key = message.get("id") or position
                kept[key] = {
                    "timestamp": kept.get(key, {}).get("timestamp", checkpoint["ts"]),
                    **message,
                }
        query = f"SELECT type, value FROM writes WHERE {_THREAD} AND checkpoint_id = ?"
        rows = db.execute(f"{query} AND channel = 'messages' ORDER BY rowid", (thread, at))
        values = (_unpacked(*row) for row in rows)
        written = [m for v in values if v for m in (v if isinstance(v, list) else [v])]
    if not kept:
        raise ValueError("its state has no `messages`")
    return list(kept.values())


def _as_dict(message: Any) -> dict[str, Any]:
    if isinstance(message, dict):
        return message
    role, content = ("user", message) if isinstance(message, str) else message
    return {"role": role, "content": content}


def _is_summary(message: dict[str, Any], earlier: dict[Any, Any]) -> bool:
    """Return whether a message is a summary of messages that have been recovered."""
    return (
        bool(earlier) and message.get("additional_kwargs", {}).get("lc_source") == "summarization"
    )


def _unpacked(kind: str, data: bytes) -> Any:
    if kind == "msgpack":
        return ormsgpack.unpackb(data, ext_hook=_fields, option=ormsgpack.OPT_NON_STR_KEYS)
    if kind not in ("json", "null"):
        raise ValueError(f"its checkpoints are saved as {kind}, not as msgpack or JSON")
    return json.loads(data or "null")


def _fields(code: int, data: bytes) -> Any:
    """Codes up to 5 are objects, saved as their module, their class and their fields."""
    return _unpacked("msgpack", data)[2] if code <= 5 else None

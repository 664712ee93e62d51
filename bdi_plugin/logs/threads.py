"""Assigns each imported conversation to a thread.

A run's id is a hash of its conversation up to the run's end. So a conversation that repeats or
continues a stored one joins that thread. One that starts the same way and then diverges gets a
thread of its own, and new ids for the runs that the two have in common.
"""

import hashlib
from typing import Any

from bdi_plugin.logs.fields import first
from bdi_plugin.records.run import Run
from bdi_plugin.store.store import Store

THREAD_FIELDS = ("thread_id", "conversation_id", "session_id")
MESSAGE_THREAD_FIELDS = ("sessionId", *THREAD_FIELDS, "conversationId", "threadId", "chat_id")
_FIELDS = (
    *THREAD_FIELDS,
    *(f"metadata.{field}" for field in THREAD_FIELDS),
    *("request_properties.Helicone-Session-Id", "properties.Helicone-Session-Id", "id"),
)


def thread_in(record: dict[str, Any]) -> str | None:
    """Return the id that a record gives its conversation, if any."""
    names = (first(record, field) for field in _FIELDS)
    return next((str(name) for name in names if type(name) in (str, int) and name != ""), None)


class ThreadNamer:
    """Finds each conversation's thread, among stored runs and those not yet written.

    With `by_name`, conversations with different names stay apart even if they say the same.
    """

    def __init__(self, store: Store, *, by_name: bool = False) -> None:
        self.store, self.by_name = store, by_name
        self._unwritten: dict[str, tuple[str, list[str]]] = {}

    def named(self, runs: list[Run], name: str | None) -> list[Run]:
        """Return a conversation's runs with their thread set. A new thread is called `name`."""
        ids = [run.id for run in runs]
        while known := self._unwritten.get(ids[0]) or self.store._thread_of(ids[0]):
            if self.by_name and name and known[0] not in (name, known[1][0]):
                ids = [hashed_id(f"{name}/{one}") for one in ids]
                continue
            others = known[1][known[1].index(ids[0]) :]
            pairs = enumerate(zip(ids, others, strict=False))
            diverges_at = next((at for at, (ours, theirs) in pairs if ours != theirs), None)
            if diverges_at is None or name == known[0]:
                name = known[0]
                break
            ids[:diverges_at] = [
                hashed_id(f"{one}/{ids[diverges_at]}") for one in ids[:diverges_at]
            ]
        name = name or ids[0]
        if not known or len(ids) > len(known[1]):
            self._unwritten[ids[0]] = (name, ids)
        return [run.but(id=one, thread=name) for run, one in zip(runs, ids, strict=True)]

    def written(self) -> None:
        """Note that the store now has every run named so far."""
        self._unwritten.clear()


def hashed_id(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:28]

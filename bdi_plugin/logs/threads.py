"""Gives each imported conversation a thread.

A run's id comes from everything said up to its end. So a conversation that repeats a stored one,
or goes on from it, joins its thread. One that only opens in the same way gets a thread of its own.
"""

import hashlib
from typing import Any

from bdi_plugin.records.run import Run
from bdi_plugin.store.store import Store

_FIELDS = ("thread_id", "conversation_id", "session_id", "id")


def thread_in(record: dict[str, Any]) -> str | None:
    """The name that a record gives to its conversation."""
    names = (record.get(field) for field in _FIELDS)
    return next((str(name) for name in names if type(name) in (str, int) and name != ""), None)


class ThreadNamer:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._unwritten: dict[str, tuple[str, list[str]]] = {}

    def named(self, runs: list[Run], name: str | None) -> list[Run]:
        """One conversation's runs in their thread. It is called `name` if it is a new one."""
        ids = [run.id for run in runs]
        while known := self._unwritten.get(ids[0]) or self.store._thread_of(ids[0]):
            others = known[1][known[1].index(ids[0]) :]
            pairs = enumerate(zip(ids, others, strict=False))
            parting = next((at for at, (ours, theirs) in pairs if ours != theirs), None)
            if parting is None or name == known[0]:
                name = known[0]
                break
            ids[:parting] = [_digest(f"{one}/{ids[parting]}") for one in ids[:parting]]
        name = name or ids[0]
        if not known or len(ids) > len(known[1]):
            self._unwritten[ids[0]] = (name, ids)
        return [run.but(id=one, thread=name) for run, one in zip(runs, ids, strict=True)]

    def written(self) -> None:
        """Note that the store now has every run named so far."""
        self._unwritten.clear()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:28]

"""Deletes runs with everything made from them, and keeps copies in flight from coming back."""

import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from bdi_plugin.store import tables
from bdi_plugin.store.database import Database
from bdi_plugin.store.entries import Entries, LibraryStatus
from bdi_plugin.store.learned import unlearn, unlearn_all
from bdi_plugin.store.messages import delete_unused, short_hash
from bdi_plugin.store.rows import without_nul

EVERY_RUN = "*"
_FOREVER = 1e18
_PAGE = 500
_RUN = tables.runs.c
_LATER = sa.text("excluded.until > bdi_forgotten.until")


def run_hash(run_id: str) -> str:
    return short_hash("run", without_nul(run_id))


def group_hash(agent: str | None, namespace: str | None) -> str:
    """Return the mark of an agent's runs in a namespace. None stands for every one."""
    tenant = EVERY_RUN if namespace is None else short_hash("namespace", without_nul(namespace))
    return tenant if agent is None else f"{agent}/{tenant}"


@dataclass(frozen=True)
class Selection:
    """The runs to forget: those that match every field which is not None."""

    ids: frozenset[str] | None
    namespace: str | None
    before: float | None
    agent: str | None = None

    def matches(self, run: Mapping[str, Any]) -> bool:
        """Return whether a run, given as JSON, is selected."""
        return (
            (self.ids is None or run.get("id") in self.ids)
            and self.namespace in (None, run.get("namespace"))
            and self.agent in (None, run.get("agent", ""))
            and (self.before is None or run.get("created", 0) < self.before)
        )

    def conditions(self) -> list[Any]:
        given: list[Any] = [] if self.ids is None else [_RUN.id.in_(map(without_nul, self.ids))]
        if self.namespace is not None:
            given.append(_RUN.namespace == without_nul(self.namespace))
        if self.agent is not None:
            given.append(_RUN.agent == self.agent)
        return given if self.before is None else [*given, _RUN.created < self.before]


def forget_runs(database: Database, entries: Entries, selection: Selection) -> list[str]:
    """Delete the selected runs a page at a time, and return their ids."""
    ids, namespace, before = selection.ids, selection.namespace, selection.before
    with database.write() as connection:
        if ids is None:
            now = time.time()
            mark = group_hash(selection.agent, namespace)
            _mark(database, connection, {mark: now if before is None else min(before, now)})
        elif namespace is None and before is None and selection.agent is None:
            _mark(database, connection, dict.fromkeys(map(run_hash, ids), _FOREVER))
    columns = (_RUN.id, _RUN.namespace, _RUN.conversation, _RUN.body)
    query = sa.select(*columns).where(*selection.conditions()).limit(_PAGE)
    forgotten: list[str] = []
    while True:
        with database.write() as connection:
            if not database.sqlite:
                # A writer must see either the runs and their messages, or the marks in their place.
                connection.exec_driver_sql("LOCK TABLE bdi_runs IN SHARE ROW EXCLUSIVE MODE")
            if not (page := connection.execute(query).all()):
                if namespace is not None and ids is None and before is None:
                    unlearn_all(connection, namespace, selection.agent)
                break
            if ids is not None:
                _mark(database, connection, {run_hash(row.id): _FOREVER for row in page})
            _delete(connection, entries, page)
        forgotten += [row.id for row in page]
    database.scrub()
    return forgotten


def _mark(database: Database, connection: sa.Connection, marks: Mapping[str, float]) -> None:
    """Record, for each hash, that the runs created until a time must not be written again."""
    if rows := [{"hash": key, "until": until} for key, until in marks.items()]:
        upsert = database.upsert(tables.forgotten, ["hash"], ["until"], where=_LATER)
        connection.execute(upsert, rows)


def _delete(connection: sa.Connection, entries: Entries, page: Any) -> None:
    ids = [row.id for row in page]
    connection.execute(sa.delete(tables.runs).where(_RUN.id.in_(ids)))
    for table in (tables.feedback, tables.digests):
        connection.execute(sa.delete(table).where(table.c.run.in_(ids)))
    for conversation in {row.conversation for row in page} - {None}:
        delete_unused(connection, conversation)
    bodies = defaultdict(list)
    for row in page:
        bodies[row.namespace].append(row.body)
    for namespace, forgotten in bodies.items():
        unlearn(connection, namespace, forgotten)
    entered = sa.select(tables.entries.c.run).where(tables.entries.c.run.in_(ids))
    entries.announce(connection, dict.fromkeys(connection.scalars(entered), LibraryStatus.GONE))

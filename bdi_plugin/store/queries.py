"""Queries for the dashboard and `bdi doctor`. They stay quick however large the store is."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa
from pydantic import BaseModel, Field

from bdi_plugin.records.run import SUCCESS, Run
from bdi_plugin.store import tables
from bdi_plugin.store.rows import without_nul
from bdi_plugin.store.store import Store

PAGE = 50
_RUN = tables.runs.c
_SCORES = {
    "right": _RUN.score >= SUCCESS,
    "wrong": _RUN.score < SUCCESS,
    "unscored": _RUN.score.is_(None),
}


class RunFilter(BaseModel):
    q: str = Field("", max_length=1000)
    score: Literal["", "right", "wrong", "unscored"] = ""
    status: str = ""
    mode: str = ""
    adapter: str = ""
    namespace: str = ""
    thread: str = ""
    before: int | None = Field(None, ge=0, lt=2**63)
    """The paging cursor: the `seq` of the last run on the previous page."""


class RunCounts(NamedTuple):
    runs: int
    scored: int
    right: int


class SpoolReport(NamedTuple):
    """The runs on this machine that are not in the database."""

    waiting: list[Path]
    """The files that will be written once the database takes writes."""
    set_aside: list[Path]
    """The files of runs that the database refused, which are not tried again."""


def search_runs(store: Store, wanted: RunFilter) -> tuple[list[Run], int | None]:
    """Return a page of runs, newest first, and the `before` cursor of the next page, if any."""
    equal = wanted.model_dump(
        include={"status", "mode", "adapter", "namespace"}, exclude_defaults=True
    )
    sqlite, text = store._database.sqlite, without_nul(wanted.q.strip())
    # With several filters, SQLite would use one column's index and read whole rows for the rest.
    # Appending "" to a column rules out its own index, which leaves the covering search index.
    scan = sqlite and len(equal) + bool(text) + bool(wanted.score) > 1
    conditions = [(_RUN[k] + "" if scan else _RUN[k]) == without_nul(v) for k, v in equal.items()]
    if wanted.thread:
        conditions.append(_RUN.thread == without_nul(wanted.thread))
    if wanted.score:
        conditions.append(_SCORES[wanted.score])
    if text:
        # SQLite's LIKE already ignores case, and is much faster than comparing with lower().
        contains = _RUN.request.contains if sqlite else _RUN.request.icontains
        conditions.append(contains(text, autoescape=True))
    with store._database.read() as connection:
        if found := store._runs.fetch(connection, [text]) if text else []:
            return found, None
        if wanted.before is not None:
            at = connection.scalar(sa.select(_RUN.created).where(_RUN.seq == wanted.before))
            last = sa.tuple_(sa.literal(at, sa.Double), sa.literal(wanted.before, sa.BigInteger))
            conditions += [] if at is None else [sa.tuple_(_RUN.created, _RUN.seq) < last]
        newest = (
            sa.select(_RUN.seq).where(*conditions).order_by(_RUN.created.desc(), _RUN.seq.desc())
        )
        keys = list(connection.scalars(newest.limit(PAGE + 1)))
        return _loaded(store, connection, keys[:PAGE]), keys[PAGE - 1] if keys[PAGE:] else None


def time_span(store: Store) -> tuple[float, float] | None:
    """Return the times of the first and the last run, or None if the store is empty."""
    with store._database.read() as connection:
        first, last = (
            connection.scalar(sa.select(end(_RUN.created))) for end in (sa.func.min, sa.func.max)
        )
    return None if first is None or last is None else (first, last)


def count_runs(store: Store, start: float, end: float) -> RunCounts:
    counts = (sa.func.count(), sa.func.count(_RUN.score), sa.func.count().filter(_SCORES["right"]))
    with store._database.read() as connection:
        return RunCounts(*connection.execute(sa.select(*counts).where(_within(start, end))).one())


def sample_runs(store: Store, start: float, end: float, total: int, most: int) -> list[Run]:
    """Return up to `most` of the `total` runs in a period, in blocks spread across it."""
    ordered = sa.select(_RUN.seq).where(_within(start, end)).order_by(_RUN.created, _RUN.seq)
    places = 1 if total <= most else 4
    with store._database.read() as connection:
        parts = (ordered.offset(n * total // places).limit(most // places) for n in range(places))
        return _loaded(
            store, connection, [key for part in parts for key in connection.scalars(part)]
        )


def _within(start: float, end: float) -> Any:
    return (_RUN.created >= start) & (_RUN.created < end)


def _loaded(store: Store, connection: sa.Connection, keys: Sequence[int]) -> list[Run]:
    ids = list(connection.scalars(sa.select(_RUN.id).where(_RUN.seq.in_(keys))))
    return sorted(
        store._runs.fetch(connection, ids), key=lambda run: (run.created, run.id), reverse=True
    )


def location_of(store: Store) -> str:
    """Return a store's folder or URL. A URL may hold a password, so do not print it."""
    return store._location


def spool_report(store: Store) -> SpoolReport:
    """Write what can be written of a store's spool, and list what is left."""
    store._drain_if_possible()
    return SpoolReport(store._spool.paths(), store._spool.paths("bad"))


def check_writable(store: Store) -> str:
    """Commit an empty transaction and return the store's name, or raise `StoreError`."""
    with store._database.write():
        return store._database.name

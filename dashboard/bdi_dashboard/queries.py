"""Reads of the store that stay quick however many runs it holds."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa
from pydantic import BaseModel, Field

from bdi_plugin import Run, Store
from bdi_plugin.store import tables
from bdi_plugin.store.records import SUCCESS
from bdi_plugin.store.rows import plain

PAGE = 50
_RUN = tables.runs.c
_SCORES = {
    "right": _RUN.score >= SUCCESS,
    "wrong": _RUN.score < SUCCESS,
    "unscored": _RUN.score.is_(None),
}


class Search(BaseModel):
    q: str = Field("", max_length=1000)
    score: Literal["", "right", "wrong", "unscored"] = ""
    status: str = ""
    mode: str = ""
    adapter: str = ""
    namespace: str = ""
    thread: str = ""
    before: int | None = Field(None, ge=0, lt=2**63)
    """The `seq` of the last run on the page before."""


class Tally(NamedTuple):
    runs: int
    scored: int
    right: int


def search(store: Store, wanted: Search) -> tuple[list[Run], int | None]:
    """A page of runs, newest first, and `before` for the next one."""
    equal = wanted.model_dump(
        include={"status", "mode", "adapter", "namespace"}, exclude_defaults=True
    )
    sqlite, text = store._database.sqlite, plain(wanted.q.strip())
    # Left alone, SQLite would take one column's index, and read whole rows for the other filters.
    scan = sqlite and len(equal) + bool(text) + bool(wanted.score) > 1
    conditions = [(_RUN[k] + "" if scan else _RUN[k]) == plain(v) for k, v in equal.items()]
    if wanted.thread:
        conditions.append(_RUN.thread == plain(wanted.thread))
    if wanted.score:
        conditions.append(_SCORES[wanted.score])
    if text:
        # SQLite's LIKE ignores case by itself, and far sooner than through lower().
        contains = _RUN.request.contains if sqlite else _RUN.request.icontains
        conditions.append(contains(text, autoescape=True))
    with store._database.read() as connection:
        if found := store._fetch(connection, [text]) if text else []:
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


def span(store: Store) -> tuple[float, float] | None:
    """The times of the first and the last run."""
    with store._database.read() as connection:
        first, last = (
            connection.scalar(sa.select(end(_RUN.created))) for end in (sa.func.min, sa.func.max)
        )
    return None if first is None or last is None else (first, last)


def tally(store: Store, start: float, end: float) -> Tally:
    counts = (sa.func.count(), sa.func.count(_RUN.score), sa.func.count().filter(_SCORES["right"]))
    with store._database.read() as connection:
        return Tally(*connection.execute(sa.select(*counts).where(_within(start, end))).one())


def sample(store: Store, start: float, end: float, total: int, most: int) -> list[Run]:
    """At most so many of the `total` runs in a period, taken from all through it."""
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
        store._fetch(connection, ids), key=lambda run: (run.created, run.id), reverse=True
    )

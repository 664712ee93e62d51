"""Queries for the dashboard and `bdi doctor`. They stay quick however large the store is."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import sqlalchemy as sa
from pydantic import AfterValidator, BaseModel, Field

from bdi_plugin.home import DEFAULT_AGENT, agent_name
from bdi_plugin.records.run import SUCCESS, Run
from bdi_plugin.store import tables
from bdi_plugin.store.rows import without_nul
from bdi_plugin.store.run_table import of_agent
from bdi_plugin.store.store import Store

PAGE = 50
Period = Literal["day", "week", "month", "all"]
PERIODS = {"day": 86_400, "week": 7 * 86_400, "month": 30 * 86_400, "all": float("inf")}
_MOST_WORDS, _MOST_NAMES = 12, 200
_RUN = tables.runs.c
_SCORES = {
    "right": _RUN.score >= SUCCESS,
    "wrong": _RUN.score < SUCCESS,
    "unscored": _RUN.score.is_(None),
}


class RunScope(BaseModel):
    """One agent's runs: of one tenant if `namespace` is set, and of a period that ends now."""

    agent: Annotated[str, AfterValidator(agent_name)] = ""
    namespace: str = ""
    period: Period = "all"

    @property
    def since(self) -> float:
        return max(time.time() - PERIODS[self.period], 0)

    def conditions(self, *, scan: bool = False) -> list[Any]:
        """With `scan`, rule out the indexes of single columns, as `search_runs` explains."""
        tenant = _RUN.namespace + "" if scan else _RUN.namespace
        return [
            *of_agent(self.agent, indexed=not (scan or self.namespace)),
            *([tenant == without_nul(self.namespace)] if self.namespace else []),
            *([_RUN.created >= self.since] if self.since else []),
        ]


class RunFilter(RunScope):
    q: str = Field("", max_length=1000)
    score: Literal["", "right", "wrong", "unscored"] = ""
    status: str = ""
    mode: str = ""
    adapter: str = ""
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
    equal = wanted.model_dump(include={"status", "mode", "adapter"}, exclude_defaults=True)
    sqlite, text = store._database.sqlite, without_nul(wanted.q.strip())
    # With several filters, SQLite would use one column's index and read whole rows for the rest.
    # Appending "" to a column rules out its own index, which leaves the covering search index.
    scan = sqlite and len(equal) + sum(map(bool, (text, wanted.score, wanted.namespace))) > 1
    conditions = [(_RUN[k] + "" if scan else _RUN[k]) == without_nul(v) for k, v in equal.items()]
    conditions += wanted.conditions(scan=scan or bool(wanted.thread))
    if wanted.thread:
        conditions.append(_RUN.thread == without_nul(wanted.thread))
    if wanted.score:
        conditions.append(_SCORES[wanted.score])
    for word in text.split()[:_MOST_WORDS]:
        # SQLite's LIKE already ignores case, and is much faster than comparing with lower().
        tests = (c.contains if sqlite else c.icontains for c in (_RUN.request, _RUN.calls))
        conditions.append(sa.or_(*(contains(word, autoescape=True) for contains in tests)))
    with store._database.read() as connection:
        by_id = sa.select(_RUN.seq).where(_RUN.id == text, *wanted.conditions(scan=True))
        if keys := list(connection.scalars(by_id)) if text else []:
            return _loaded(store, connection, keys), None
        if wanted.before is not None:
            at = connection.scalar(sa.select(_RUN.created).where(_RUN.seq == wanted.before))
            last = sa.tuple_(sa.literal(at, sa.Double), sa.literal(wanted.before, sa.BigInteger))
            conditions += [] if at is None else [sa.tuple_(_RUN.created, _RUN.seq) < last]
        newest = (
            sa.select(_RUN.seq).where(*conditions).order_by(_RUN.created.desc(), _RUN.seq.desc())
        )
        keys = list(connection.scalars(newest.limit(PAGE + 1)))
        return _loaded(store, connection, keys[:PAGE]), keys[PAGE - 1] if keys[PAGE:] else None


def time_span(store: Store, scope: RunScope) -> tuple[float, float] | None:
    """Return the times of the first and the last run, or None if there is no run."""
    times = sa.select(_RUN.created).where(*scope.conditions()).limit(1)
    with store._database.read() as connection:
        first, last = (
            connection.scalar(times.order_by(end)) for end in (_RUN.created, _RUN.created.desc())
        )
    return None if first is None or last is None else (first, last)


def count_runs(store: Store, scope: RunScope, start: float, end: float) -> RunCounts:
    counts = (sa.func.count(), sa.func.count(_RUN.score), sa.func.count().filter(_SCORES["right"]))
    query = sa.select(*counts).where(*_within(scope, start, end))
    with store._database.read() as connection:
        return RunCounts(*connection.execute(query).one())


def sample_runs(
    store: Store, scope: RunScope, start: float, end: float, total: int, most: int
) -> list[Run]:
    """Return up to `most` of the `total` runs in a period, in blocks spread across it."""
    within = _within(scope, start, end)
    ordered = sa.select(_RUN.seq).where(*within).order_by(_RUN.created, _RUN.seq)
    places = 1 if total <= most else 4
    with store._database.read() as connection:
        parts = (ordered.offset(n * total // places).limit(most // places) for n in range(places))
        return _loaded(
            store, connection, [key for part in parts for key in connection.scalars(part)]
        )


def thread_around(store: Store, run: Run, before: int, after: int) -> tuple[list[Run], int, int]:
    """Return a run with its neighbours in its thread, and how many more precede and follow them."""
    if run.thread is None:
        return [run], 0, 0
    same = (_RUN.thread == without_nul(run.thread), _RUN.agent == run.agent)
    own = sa.select(_RUN.id).where(*same, _RUN.namespace + "" == without_nul(run.namespace))
    with store._database.read() as connection:
        ids = list(connection.scalars(own.order_by(_RUN.created, _RUN.seq)))
        at = ids.index(run.id) if run.id in ids else 0
        shown = ids[(first := max(at - before, 0)) : at + after + 1]
        found = {one.id: one for one in store._runs.fetch(connection, shown)}
    return [found[one] for one in shown if one in found], first, len(ids) - first - len(shown)


def agents_in(store: Store) -> list[str]:
    """Return the names of the agents that may have runs, starting with the default one."""
    return [DEFAULT_AGENT, *_distinct(store, _RUN.agent, tables.NAMED)]


def namespaces_in(store: Store) -> list[str]:
    """Return the first 200 named tenants, of all agents."""
    return _distinct(store, _RUN.namespace, sa.true())


def _distinct(store: Store, column: Any, condition: Any) -> list[str]:
    """List a column's values by jumping through its index, which DISTINCT would read whole."""
    after = column > sa.bindparam("last")
    query, found = sa.select(column).where(condition, after).order_by(column).limit(1), [""]
    with store._database.read() as connection:
        while len(found) <= _MOST_NAMES and (one := connection.scalar(query, {"last": found[-1]})):
            found.append(one)
    return found[1:]


def store_version(store: Store) -> tuple[int | None, int]:
    """Return a value that changes whenever a run is added or is given feedback."""
    store._drain_if_possible()
    with store._database.read() as connection:
        newest = connection.scalar(sa.select(sa.func.max(_RUN.seq)))
    return newest, store._entries.revision()


def _within(scope: RunScope, start: float, end: float) -> list[Any]:
    # With the period as a second lower bound, SQLite may start its scan there.
    whole = scope.model_copy(update={"period": "all"})
    return [_RUN.created >= start, _RUN.created < end, *whole.conditions()]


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

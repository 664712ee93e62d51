"""Which runs libraries should hold, as a feed that any process can follow."""

from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import Any

import sqlalchemy as sa

from bdi_plugin.records.run import SUCCESS, Run
from bdi_plugin.store import tables
from bdi_plugin.store.database import Database

_CLOCK = sa.select(tables.clock.c.revision)


class LibraryStatus(IntEnum):
    REFUTED = -1
    """Scored as wrong: its twins are evicted too."""
    GONE = 0
    UNSCORED = 1
    PROVEN = 2


def library_status(run: Run) -> LibraryStatus:
    if run.evaluation or run.privacy == "metadata" or not run.finished:
        return LibraryStatus.GONE
    if run.correction is not None:
        return LibraryStatus.PROVEN
    if run.score is None:
        clean = run.status == "completed" and all(call.succeeded for call in run.steps)
        return LibraryStatus.UNSCORED if clean else LibraryStatus.GONE
    return (
        LibraryStatus.PROVEN
        if run.score >= SUCCESS and run.status != "failed"
        else LibraryStatus.REFUTED
    )


class Entries:
    def __init__(self, database: Database) -> None:
        self.database = database

    def announce(self, connection: sa.Connection, standings: Mapping[str, LibraryStatus]) -> None:
        """Do this last in a transaction: it holds the clock's lock until the commit."""
        if not standings:
            return
        tick = sa.update(tables.clock).values(revision=tables.clock.c.revision + len(standings))
        last = connection.execute(tick.returning(tables.clock.c.revision)).scalar_one()
        rows = [
            {"run": run, "revision": revision, "standing": int(standing)}
            for revision, (run, standing) in enumerate(standings.items(), last - len(standings) + 1)
        ]
        connection.execute(
            self.database.upsert(tables.entries, ["run"], ["revision", "standing"]), rows
        )

    def revision(self) -> int:
        with self.database.read() as connection:
            return int(connection.execute(_CLOCK).scalar_one())

    def since(self, revision: int, maker: str, limit: int) -> list[Any]:
        """Changes, oldest first, each with its cached digest and vector if they are current."""
        entry, digest = tables.entries.c, tables.digests.c
        current = (
            (digest.run == entry.run)
            & (digest.maker == maker)
            & (digest.revision == entry.revision)
        )
        query = (
            sa.select(entry.run, entry.revision, entry.standing, digest.body, digest.vector)
            .outerjoin(tables.digests, current)
            .where(entry.revision > revision)
            .order_by(entry.revision)
        )
        with self.database.read() as connection:
            return list(connection.execute(query.limit(limit)))

    def cache(self, digests: Iterable[Mapping[str, Any]]) -> None:
        if not (rows := list(digests)):
            return
        upsert = self.database.upsert(
            tables.digests, ["run", "maker"], ["revision", "body", "vector"]
        )
        gone = sa.select(tables.entries.c.run).where(
            tables.entries.c.run.in_([row["run"] for row in rows]),
            tables.entries.c.standing == int(LibraryStatus.GONE),
        )
        with self.database.write() as connection:
            connection.execute(upsert, rows)
            # A run may have been forgotten while its digest was being made.
            connection.execute(sa.delete(tables.digests).where(tables.digests.c.run.in_(gone)))

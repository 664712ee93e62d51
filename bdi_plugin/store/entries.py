"""The change feed that tells the libraries of every process which runs they should hold."""

from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import Any

import sqlalchemy as sa

from bdi_plugin.records.run import SUCCESS, Run
from bdi_plugin.store import tables
from bdi_plugin.store.database import Database


class LibraryStatus(IntEnum):
    """Whether a run may be an example in the success library."""

    REFUTED = -1
    """The run was wrong. Runs that differ from it only in their values are evicted too."""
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
    """Writes and reads the change feed, and caches the summaries that libraries make of runs."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def announce(self, connection: sa.Connection, statuses: Mapping[str, LibraryStatus]) -> None:
        """Add these runs' new statuses to the feed.

        Call this last in a transaction, because it locks the revision counter until the commit.
        """
        if not statuses:
            return
        tick = sa.update(tables.clock).values(revision=tables.clock.c.revision + len(statuses))
        last = connection.execute(tick.returning(tables.clock.c.revision)).scalar_one()
        rows = [
            {"run": run, "revision": revision, "standing": int(status)}
            for revision, (run, status) in enumerate(statuses.items(), last - len(statuses) + 1)
        ]
        connection.execute(
            self.database.upsert(tables.entries, ["run"], ["revision", "standing"]), rows
        )

    def revision(self) -> int:
        [(revision,)] = self.database.execute("SELECT revision FROM bdi_clock", {}, writes=False)
        return int(revision)

    def since(self, revision: int, maker: str, limit: int) -> list[Any]:
        """Return the changes after `revision`, oldest first.

        Each has its cached summary and vector, if `maker` made them from that same revision.
        `maker` identifies the embedder and the version of the summaries.
        """
        entry, summary = tables.entries.c, tables.digests.c
        current = (
            (summary.run == entry.run)
            & (summary.maker == maker)
            & (summary.revision == entry.revision)
        )
        query = (
            sa.select(entry.run, entry.revision, entry.standing, summary.body, summary.vector)
            .outerjoin(tables.digests, current)
            .where(entry.revision > revision)
            .order_by(entry.revision)
        )
        with self.database.read() as connection:
            return list(connection.execute(query.limit(limit)))

    def cache(self, summaries: Iterable[Mapping[str, Any]]) -> None:
        """Store run summaries and their vectors, so that other processes need not remake them."""
        if not (rows := list(summaries)):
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
            # A run may have been forgotten while its summary was being made.
            connection.execute(sa.delete(tables.digests).where(tables.digests.c.run.in_(gone)))

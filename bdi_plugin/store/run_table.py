"""Writes runs and their feedback to the database, and fetches them by id."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import sqlalchemy as sa

from bdi_plugin.records.run import Feedback, Run
from bdi_plugin.store import tables
from bdi_plugin.store.database import Database
from bdi_plugin.store.entries import Entries, library_status
from bdi_plugin.store.forgetting import EVERY_RUN, group_hash, run_hash
from bdi_plugin.store.learned import LearnedResults
from bdi_plugin.store.messages import missing_rows
from bdi_plugin.store.rows import Encoded, Rows, without_nul

_RUN = tables.runs.c
READ_RUNS = sa.select(
    _RUN.seq, _RUN.created, _RUN.id, _RUN.status, _RUN.rated, _RUN.conversation, _RUN.body
)
_REPLACED = ("status", "adapter", "model_calls", "tokens", "seconds", "request", "calls", "body")
_COLUMNS = (
    *("id", "created", "agent", "namespace", "thread", "mode", "rated", "conversation"),
    *_REPLACED,
)
_OPEN = "bdi_runs.status IN ('running', 'waiting')"
_NEWER = "excluded.created + excluded.seconds >= bdi_runs.created + bdi_runs.seconds"


def of_agent(agent: str | None, *, indexed: bool = True) -> list[Any]:
    """Return the conditions for one agent's runs, or none for every agent's.

    Turn `indexed` off where another condition has a better index, such as a thread's.
    """
    if agent is None:
        return []
    return [_RUN.agent == agent, *([tables.NAMED] if agent and indexed else [])]


class RunTable:
    """The stored runs, with the feedback, library feed and result schemas that follow from them."""

    def __init__(
        self, database: Database, rows: Rows, entries: Entries, learned: LearnedResults
    ) -> None:
        self.database, self.rows, self.entries, self.learned = database, rows, entries, learned
        self._stored_texts: set[str] = set()
        self._forgotten_at = database.forgotten_at()

    def write(
        self, runs: Sequence[Run], *, replace: bool, unscored: bool, late: bool = False
    ) -> int:
        """Commit runs that are already redacted, and return how many were written.

        Args:
            runs: The runs. Stored feedback on them is never removed.
            replace: Overwrite stored runs, and leave out runs that have been forgotten.
            unscored: Put unscored runs in the library feed too.
            late: The runs come from the spool, so must not overwrite later copies of themselves.
        """
        if (forgotten_at := self.database.forgotten_at()) != self._forgotten_at:
            self._stored_texts, self._forgotten_at = set(), forgotten_at
        encoded = [self.rows.encode(run) for run in runs]
        texts = {
            k: v for one in encoded for k, v in one.texts.items() if k not in self._stored_texts
        }
        teaches = self.learned.would_change(runs)
        if len(runs) == 1 and not (texts or teaches or encoded[0].messages):
            [run] = runs
            if not run.feedback and not (unscored and run.finished):
                return self._write_row(run, encoded[0], replace, late)
        judged: dict[str, list[Feedback]] = {}
        written = []
        with self.database.write() as connection:
            for run, one in zip(runs, encoded, strict=True):
                statement = _upsert_sql(self.database.sqlite, replace, run.finished, late, True)
                if stored := connection.exec_driver_sql(statement, _values(run, one)).one_or_none():
                    written.append(run)
                    if one.messages and (
                        new := missing_rows(connection, stored.conversation, one.messages)
                    ):
                        keys = ["conversation", "hash"]
                        connection.execute(self.database.upsert(tables.messages, keys), new)
                if run.feedback or (stored and stored.rated) or (unscored and run.finished):
                    judged[run.id] = run.feedback
            if written and texts:
                # The body is set again because forgetting may have taken a name out of it.
                upsert = self.database.upsert(tables.texts, ["hash"], ["body"])
                connection.execute(upsert, [{"hash": k, "body": texts[k]} for k in sorted(texts)])
            if teaches:
                self.learned.learn(connection, written)
            # A new run with at most one judgement would be read back just as it is.
            new_runs = [] if replace else [run for run in written if len(run.feedback) < 2]
            self.add_feedback(connection, judged, [run for run in new_runs if run.id in judged])
        if written:
            self._stored_texts.update(texts)
        if teaches:
            self.learned.expire(runs)
        return len(written)

    def _write_row(self, run: Run, encoded: Encoded, replace: bool, late: bool) -> int:
        """Write a run that needs only its own row, as most do, in one round trip."""
        # A running run will be written again, so PostgreSQL need not wait for its disk.
        flush = run.status != "running"
        statement = _upsert_sql(self.database.sqlite, replace, run.finished, late, flush)
        stored = self.database.execute(statement, _values(run, encoded), writes=True)
        if any(rated for rated, _ in stored):
            with self.database.write() as connection:
                self.add_feedback(connection, {run.id: []})
        return len(stored)

    def mark_running(self, run_id: str) -> None:
        with self.database.write() as connection:
            waiting = (_RUN.id == without_nul(run_id)) & (_RUN.status == "waiting")
            connection.execute(sa.update(tables.runs).where(waiting).values(status="running"))

    def add_feedback(
        self, connection: sa.Connection, given: dict[str, list[Feedback]], known: Sequence[Run] = ()
    ) -> None:
        """Insert feedback, and then update the runs' scores and the library feed to match.

        The `known` runs already hold all their feedback, so they need not be read.
        """
        if not given:
            return
        rows = [
            {"run": run_id, "id": one.id, "body": one.model_dump_json()}
            for run_id, several in given.items()
            for one in several
        ]
        if rows:
            # The update also locks the runs, so that concurrent feedback is applied one at a time.
            rated = sa.update(tables.runs).where(_RUN.id.in_({row["run"] for row in rows}))
            alive = set(connection.scalars(rated.values(rated=True).returning(_RUN.id)))
            if rows := [row for row in rows if row["run"] in alive]:
                connection.execute(self.database.upsert(tables.feedback, ["run", "id"]), rows)
        runs = [*known, *self.fetch(connection, list(given.keys() - {run.id for run in known}))]
        if scores := [{"key": run.id, "score": run.score} for run in runs if run.feedback]:
            connection.execute(sa.update(tables.runs).where(_RUN.id == sa.bindparam("key")), scores)
        self.entries.announce(
            connection, {r.id: library_status(r) for r in runs if not r.evaluation}
        )

    def retract(self, run_id: str, feedback_id: str) -> None:
        """Delete one piece of feedback, so that the run has the score that it had without it."""
        given = tables.feedback.c
        with self.database.write() as connection:
            own = sa.update(tables.runs).where(_RUN.id == run_id)
            # This also locks the run. Any feedback that is left sets the score again.
            connection.execute(own.values(score=None))
            one = (given.run == run_id) & (given.id == without_nul(feedback_id))
            connection.execute(sa.delete(tables.feedback).where(one))
            self.add_feedback(connection, {run_id: []})

    def fetch(self, connection: sa.Connection, ids: Sequence[str]) -> list[Run]:
        query = READ_RUNS.where(_RUN.id.in_([without_nul(str(one)) for one in ids]))
        return self.rows.decode(connection, connection.execute(query).all())


def _values(run: Run, encoded: Encoded) -> dict[str, Any]:
    return encoded.row | {
        "run_hash": run_hash(run.id),
        "namespace_hash": group_hash(None, run.namespace),
        "agent_hash": group_hash(run.agent, None),
        "both_hash": group_hash(run.agent, run.namespace),
    }


@cache
def _upsert_sql(sqlite: bool, replace: bool, finished: bool, late: bool, flush: bool) -> str:
    """Write the statement that stores a run. It is plain SQL because every run pays for it."""
    allowed, conflict = "true", "NOTHING"
    if replace:
        allowed = (
            "(NOT EXISTS (SELECT 1 FROM bdi_forgotten WHERE until > :created"
            f" AND hash IN (:run_hash, :namespace_hash, :agent_hash, :both_hash, '{EVERY_RUN}'))"
            " OR EXISTS (SELECT 1 FROM bdi_runs WHERE id = :id))"
        )
        # An unfinished copy of a run must not overwrite the finished one.
        if finished:
            overwrites = f"{_OPEN} OR {_NEWER}" if late else "true"
        else:
            overwrites = f"{_OPEN} AND {_NEWER}" if late else _OPEN
        conflict = (
            f"UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in _REPLACED)},"
            " conversation = coalesce(bdi_runs.conversation, excluded.conversation)"
            f" WHERE {overwrites}"
        )
    if not (flush or sqlite):
        allowed += " AND set_config('synchronous_commit', 'off', true) = 'off'"
    statement = (
        f"INSERT INTO bdi_runs ({', '.join(_COLUMNS)})"
        f" SELECT {', '.join(f':{name}' for name in _COLUMNS)} WHERE {allowed}"
        f" ON CONFLICT (id) DO {conflict} RETURNING rated, conversation"
    )
    return statement if sqlite else re.sub(r":(\w+)", r"%(\1)s", statement)

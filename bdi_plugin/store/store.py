"""`Store`, the public interface to stored runs and their feedback."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from bdi_plugin.errors import BDIError
from bdi_plugin.home import Location, home_path, store_location
from bdi_plugin.limits import DEFAULT_LIMITS
from bdi_plugin.plans.plan import Plan
from bdi_plugin.plugins.manager import REDACTING, make_manager
from bdi_plugin.records.run import Feedback, Run
from bdi_plugin.store import tables
from bdi_plugin.store.corrections import check_correction, with_copied_values
from bdi_plugin.store.database import Database
from bdi_plugin.store.entries import Entries, LibraryStatus, library_status
from bdi_plugin.store.learned import LearnedResults
from bdi_plugin.store.redaction import Redactor
from bdi_plugin.store.rows import Rows, without_nul
from bdi_plugin.store.spool import Spool

_PAGE = 200
_RUN = tables.runs.c
_READ = sa.select(_RUN.seq, _RUN.created, _RUN.id, _RUN.status, _RUN.rated, _RUN.body)
_REPLACED = ("status", "adapter", "model_calls", "tokens", "seconds", "request", "body")
_OPEN = (_RUN.status == "running") | (_RUN.status == "waiting")


class UnknownRunError(BDIError, KeyError):
    """No run has that id."""

    def __str__(self) -> str:
        return str(self.args[0])


class Store:
    """The database of runs and their feedback: SQLite in a folder, or PostgreSQL.

    Threads and processes may share one store.

    Args:
        location: A folder or a database URL. The default is `BDI_STORE`, or else `home`.
        home: The folder for the stand-in key, and for runs spooled while the database is down.
            The default is the store's own folder or, with a URL, `BDI_HOME` or `.bdi`.
        plugins: Extra plugins. Their `bdi_redact` hooks also apply to feedback.

    Raises:
        StoreError: The database cannot be opened, or its schema is newer than this release.
    """

    def __init__(
        self,
        location: Location | None = None,
        *,
        home: Location | None = None,
        plugins: Sequence[object] = (),
    ) -> None:
        self._location = store_location(location, home)
        self._home = home_path(home or (None if "://" in self._location else self._location))
        self._database = Database(self._location)
        self._home = self._home.parent if self._home.is_file() else self._home
        manager = make_manager(REDACTING, plugins)
        # An agent that is given only `store=` keeps its stand-in key in the default home.
        self._redact = Redactor(manager, [self._home, home_path(home)], DEFAULT_LIMITS.result_bytes)
        self._rows = Rows(self._redact.shared)
        self._stored_texts: set[str] = set()
        self._entries = Entries(self._database)
        self._learned = LearnedResults(self._database)
        self._spool = Spool(self._home, self._location)

    def get(self, run_id: str) -> Run:
        """Read one run.

        Args:
            run_id: The run's id, which an agent returns as `bdi_run_id`.

        Returns:
            The run, with its feedback.

        Raises:
            KeyError: No run has that id.
        """
        with self._database.read() as connection:
            found = self._fetch(connection, [run_id])
        if not found:
            self._spool.drain(self._write)
            with self._database.read() as connection:
                found = self._fetch(connection, [run_id])
        if not found:
            raise UnknownRunError(f"there is no run {run_id} in {self._database.name}")
        return found[0]

    def runs(
        self,
        *,
        namespace: str | None = None,
        thread: str | None = None,
        status: str | None = None,
        mode: str | None = None,
        scored: bool | None = None,
        min_score: float | None = None,
        since: datetime | None = None,
        newest_first: bool = False,
        limit: int | None = None,
    ) -> Iterator[Run]:
        """Iterate over the runs that pass every filter given.

        Args:
            namespace: Only this tenant's runs.
            thread: Only this thread's runs.
            status: Only runs with this status, such as "completed" or "failed".
            mode: Only runs recorded in this mode, such as "plan", "observe" or "import".
            scored: Only scored runs if true, and only unscored runs if false.
            min_score: Only runs that scored at least this.
            since: Only runs created at or after this time.
            newest_first: Reverse the default order, which is oldest first.
            limit: The most runs to return.

        Returns:
            An iterator that reads the runs from the database a page at a time.
        """
        self._spool.drain(self._write)
        stored_status = "running" if status == "crashed" else status
        equal = {"namespace": namespace, "thread": thread, "status": stored_status, "mode": mode}
        query = _READ.where(*(_RUN[k] == without_nul(v) for k, v in equal.items() if v is not None))
        if scored is not None:
            query = query.where(_RUN.score.is_not(None) if scored else _RUN.score.is_(None))
        if min_score is not None:
            query = query.where(_RUN.score >= min_score)
        if scored or min_score is not None:
            query = query.where(_RUN.rated == sa.true())
        if since is not None:
            query = query.where(_RUN.created >= since.timestamp())
        place = sa.tuple_(_RUN.created, _RUN.seq)
        order = (_RUN.created.desc(), _RUN.seq.desc()) if newest_first else (_RUN.created, _RUN.seq)
        page = query = query.order_by(*order).limit(min(limit or _PAGE, _PAGE))
        left = float("inf") if limit is None else limit
        while left > 0:
            with self._database.read() as connection:
                rows = connection.execute(page).all()
                runs = self._rows.decode(connection, rows)
            for run in runs:
                if status in (None, run.status) and (left := left - 1) >= 0:
                    yield run
            if not rows:
                return
            last = sa.tuple_(sa.literal(rows[-1].created, sa.Double), sa.literal(rows[-1].seq))
            page = query.where(place < last if newest_first else place > last)

    def feedback(
        self,
        run_id: str | None = None,
        score: float | None = None,
        comment: str | None = None,
        plan: Plan | object | None = None,
        *,
        thread: str | None = None,
        namespace: str | None = None,
    ) -> None:
        """Record feedback on a run, or on every run of a thread.

        With no score, comment or plan, the score is 1. A comment alone leaves the score as it is.
        A plan with no score sets the score to 1 if the run followed that plan, and otherwise to 0.

        Args:
            run_id: The run to judge. Give either this or `thread`.
            score: From 0 (wrong) to 1 (right).
            comment: What was right or wrong, in words.
            plan: The plan that the run should have followed, in any form that `Plan.parse` reads.
            thread: The thread whose runs are all to be judged.
            namespace: The thread's namespace, if several have a thread with that id.

        Raises:
            KeyError: There is no such run or thread.
            ValueError: The score is not from 0 to 1, or the plan cannot be parsed.
            BDIError: The arguments do not identify one run or thread, or the plan is invalid for
                the run's tools, or is given for several runs.
        """
        if (run_id is None) == (thread is None):
            raise BDIError("give feedback on either a run id or a thread")
        if score is not None and not (isinstance(score, int | float) and 0 <= score <= 1):
            raise ValueError(f"a score is a number from 0 to 1, not {score!r}")
        corrected = None if plan is None else Plan.parse(plan)
        runs = list(
            self.runs(thread=thread, namespace=namespace) if run_id is None else [self.get(run_id)]
        )
        if not runs:
            raise UnknownRunError(f"there is no run of the thread {thread}")
        if len({run.namespace for run in runs}) > 1:
            raise BDIError(f"several namespaces have a thread {thread}; say which namespace")
        if corrected is not None and len(runs) > 1:
            raise BDIError("a corrected plan belongs to one run; give its id")
        if corrected is not None:
            check_correction(corrected, runs[0])
        given = {}
        for run in runs:
            one = self._redacted(Feedback(score=score, comment=comment, plan=corrected), run)
            if score is None and one.plan is not None:
                same = run.plan is not None and run.plan.canonical() == one.plan.canonical()
                one = one.but(score=float(same))
            elif score is None and comment is None:
                one = one.but(score=float(corrected is None))
            given[run.id] = [one]
        with self._database.write() as connection:
            self._apply_feedback(connection, given)

    def forget(
        self,
        run_ids: Iterable[str] | None = None,
        *,
        namespace: str | None = None,
        older_than: timedelta | None = None,
    ) -> list[str]:
        """Delete the runs that match every filter given, from the store and from libraries.

        Args:
            run_ids: Only the runs with these ids.
            namespace: Only this tenant's runs. As the only filter, it also deletes the result
                schemas that were inferred from them.
            older_than: Only runs older than this.

        Returns:
            The ids of the deleted runs.

        Raises:
            BDIError: No filter was given.
        """
        ids = [run_ids] if isinstance(run_ids, str) else run_ids
        conditions: list[Any] = [] if ids is None else [_RUN.id.in_(list(ids))]
        if namespace is not None:
            conditions.append(_RUN.namespace == without_nul(namespace))
        if older_than is not None:
            conditions.append(_RUN.created < time.time() - older_than.total_seconds())
        if not conditions:
            raise BDIError("say what to forget: run ids, a namespace or an age")
        self._spool.drain(self._write)
        forgotten: list[str] = []
        while True:
            with self._database.write() as connection:
                page = list(connection.scalars(sa.select(_RUN.id).where(*conditions).limit(500)))
                if not page:
                    if namespace is not None and len(conditions) == 1:
                        self._learned.forget(connection, namespace)
                    break
                connection.execute(sa.delete(tables.runs).where(_RUN.id.in_(page)))
                for table in (tables.feedback, tables.digests):
                    connection.execute(sa.delete(table).where(table.c.run.in_(page)))
                entered = sa.select(tables.entries.c.run).where(tables.entries.c.run.in_(page))
                self._entries.announce(
                    connection, dict.fromkeys(connection.scalars(entered), LibraryStatus.GONE)
                )
            forgotten += page
        self._database.scrub()
        return forgotten

    def _write(self, runs: Sequence[Run], *, replace: bool = True, unscored: bool = False) -> int:
        """Commit runs that are already redacted, and return how many were written.

        Stored feedback is never removed. With `unscored`, unscored runs enter the library feed too.
        """
        texts: dict[str, str] = {}
        judged: dict[str, list[Feedback]] = {}
        written = []
        with self._database.write() as connection:
            for run in runs:
                row, shared = self._rows.encode(run)
                texts |= shared
                rated = connection.execute(self._statement(run, replace), row).scalar()
                if rated is not None:
                    written.append(run)
                if run.feedback or rated or (unscored and run.finished):
                    judged[run.id] = run.feedback
            if new := [
                {"hash": k, "body": v} for k, v in texts.items() if k not in self._stored_texts
            ]:
                connection.execute(self._database.upsert(tables.texts, ["hash"]), new)
            self._apply_feedback(connection, judged)
        self._stored_texts.update(texts)
        self._learned.learn(written)
        return len(written)

    def _redeclare(self, runs: Sequence[Run]) -> int:
        """Copy each run's tools to the stored run with its id, and return how many changed."""
        tools = {run.id: run.tools for run in runs}
        with self._database.read() as connection:
            stored = self._fetch(connection, list(tools))
        stale = [run for run in stored if run.tools != self._rows.clean(tools[run.id])]
        return self._write([run.but(tools=tools[run.id], feedback=[]) for run in stale])

    def _statement(self, run: Run, replace: bool) -> Any:
        # An unfinished copy of a run, replayed from the spool, must not overwrite the finished one.
        where = None if run.finished else _OPEN
        changed = _REPLACED if replace else ()
        return self._database.upsert(tables.runs, ["id"], changed, where=where, returning="rated")

    def _thread_of(self, run_id: str) -> tuple[str, list[str]] | None:
        """Return a stored run's thread and the ids of that thread's runs, oldest first."""
        with self._database.read() as connection:
            own = sa.select(_RUN.namespace, _RUN.thread).where(_RUN.id == run_id)
            if (row := connection.execute(own).first()) is None or row.thread is None:
                return None
            same = (_RUN.thread == row.thread) & (_RUN.namespace == row.namespace)
            ordered = sa.select(_RUN.id).where(same).order_by(_RUN.created, _RUN.seq)
            return row.thread, list(connection.scalars(ordered))

    def _mark_running(self, run_id: str) -> None:
        with self._database.write() as connection:
            waiting = (_RUN.id == run_id) & (_RUN.status == "waiting")
            connection.execute(sa.update(tables.runs).where(waiting).values(status="running"))

    def _apply_feedback(self, connection: sa.Connection, given: dict[str, list[Feedback]]) -> None:
        """Insert feedback, and then update the runs' scores and the library feed to match."""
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
                connection.execute(self._database.upsert(tables.feedback, ["run", "id"]), rows)
        runs = self._fetch(connection, list(given))
        if scores := [{"key": run.id, "score": run.score} for run in runs if run.feedback]:
            connection.execute(sa.update(tables.runs).where(_RUN.id == sa.bindparam("key")), scores)
        self._entries.announce(
            connection, {r.id: library_status(r) for r in runs if not r.evaluation}
        )

    def _fetch(self, connection: sa.Connection, ids: Sequence[str]) -> list[Run]:
        rows = connection.execute(
            _READ.where(_RUN.id.in_([without_nul(str(one)) for one in ids]))
        ).all()
        return self._rows.decode(connection, rows)

    def _redacted(self, feedback: Feedback, run: Run) -> Feedback:
        """Redact feedback under its run's privacy mode. The run is redacted already."""
        [cleaned] = self._redact(Run(privacy=run.privacy, feedback=[feedback])).feedback
        if run.privacy == "stand-ins" and feedback.plan is not None and cleaned.plan is not None:
            return cleaned.but(plan=with_copied_values(feedback.plan, cleaned.plan, run.request))
        return cleaned

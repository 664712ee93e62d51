"""`Store`, the public interface to stored runs and their feedback."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta

import sqlalchemy as sa

from bdi_plugin.errors import BDIError
from bdi_plugin.home import Location, agent_name, home_path, store_location
from bdi_plugin.limits import DEFAULT_LIMITS
from bdi_plugin.plans.plan import Plan
from bdi_plugin.plugins.manager import REDACTING, make_manager
from bdi_plugin.records.run import Run
from bdi_plugin.store import tables
from bdi_plugin.store.corrections import check_correction, stored_feedback
from bdi_plugin.store.database import Database
from bdi_plugin.store.entries import Entries
from bdi_plugin.store.errors import StoreError
from bdi_plugin.store.errors import UnknownRunError as UnknownRunError
from bdi_plugin.store.forgetting import Selection, forget_runs
from bdi_plugin.store.learned import LearnedResults
from bdi_plugin.store.redaction import Redactor
from bdi_plugin.store.rows import Rows, without_nul
from bdi_plugin.store.run_table import READ_RUNS, RunTable, of_agent
from bdi_plugin.store.spool import Spool
from bdi_plugin.store.waiting import breaker_for

log = logging.getLogger(__name__)

_PAGE = 200
_RUN = tables.runs.c
_THREAD_OF = sa.select(_RUN.agent, _RUN.namespace, _RUN.thread).where(_RUN.id == sa.bindparam("id"))


class Store:
    """The database of runs and their feedback: SQLite in a folder, or PostgreSQL.

    Threads and processes may share one store.

    Args:
        location: A folder or a database URL. The default is `BDI_STORE`, or else `home`.
        home: The folder for the stand-in key, and for runs spooled while the database is down.
            The default is the store's own folder or, with a URL, `BDI_HOME` or `.bdi`.
        plugins: Extra plugins. Their `bdi_redact` hooks also apply to feedback.
        timeout: The most seconds to wait for a lock or a statement. An agent waits far less.
        agent: List, score by thread and forget only this agent's runs, and not every agent's.
            "default" is the agent that has no name.

    Raises:
        StoreError: The database cannot be opened, or its schema is newer than this release.
    """

    def __init__(
        self,
        location: Location | None = None,
        *,
        home: Location | None = None,
        plugins: Sequence[object] = (),
        timeout: float = 10.0,
        agent: str | None = None,
    ) -> None:
        self._agent = None if agent is None else agent_name(agent)
        self._location = store_location(location, home)
        self._home = home_path(home or (None if "://" in self._location else self._location))
        self._database = Database(self._location, self._home, timeout)
        self._home = self._home.parent if self._home.is_file() else self._home
        manager = make_manager(REDACTING, plugins)
        # An agent that is given only `store=` keeps its stand-in key in the default home.
        self._redact = Redactor(manager, [self._home, home_path(home)], DEFAULT_LIMITS.result_bytes)
        self._rows = Rows(self._redact.shared, self._database.forgotten_at)
        self._entries = Entries(self._database)
        self._learned = LearnedResults(self._database)
        self._runs = RunTable(self._database, self._rows, self._entries, self._learned)
        self._spool = Spool(self._home, self._location)
        self._reads = breaker_for(self._location, "reads")

    def get(self, run_id: str) -> Run:
        """Read one run.

        Args:
            run_id: The run's id, which an agent returns as `bdi_run_id`.

        Returns:
            The run, with its feedback.

        Raises:
            KeyError: No run has that id.
        """
        self._drain_if_possible()
        with self._database.read() as connection:
            found = self._runs.fetch(connection, [run_id])
        if not found:
            raise UnknownRunError(f"there is no run {run_id} in {self._database.name}")
        return found[0]

    def runs(
        self,
        *,
        agent: str | None = None,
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
            agent: Only this agent's runs. The default is the store's own `agent`.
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
        self._drain_if_possible()
        stored_status = "running" if status == "crashed" else status
        equal = {"namespace": namespace, "thread": thread, "status": stored_status, "mode": mode}
        query = READ_RUNS.where(
            *(_RUN[k] == without_nul(v) for k, v in equal.items() if v is not None),
            *of_agent(self._agent if agent is None else agent_name(agent), indexed=thread is None),
        )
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
        if len({run.agent for run in runs}) > 1:
            raise BDIError(f"several agents have a thread {thread}; say which agent")
        if corrected is not None and len(runs) > 1:
            raise BDIError("a corrected plan belongs to one run; give its id")
        if corrected is not None:
            check_correction(corrected, runs[0])
        given = {
            run.id: [stored_feedback(run, self._redact, score, comment, corrected)] for run in runs
        }
        with self._database.write() as connection:
            self._runs.add_feedback(connection, given)

    def forget(
        self,
        run_ids: Iterable[str] | None = None,
        *,
        namespace: str | None = None,
        older_than: timedelta | None = None,
    ) -> list[str]:
        """Delete the runs that match every filter given, from the store and from libraries.

        A copy that an agent or a spool still holds is not written again, but an import is.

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
        if run_ids is None and namespace is None and older_than is None:
            raise BDIError("say what to forget: run ids, a namespace or an age")
        ids = [run_ids] if isinstance(run_ids, str) else run_ids
        before = None if older_than is None else time.time() - older_than.total_seconds()
        selection = Selection(
            None if ids is None else frozenset(ids), namespace, before, self._agent
        )
        self._drain(self._spool)
        forgotten = forget_runs(self._database, self._entries, selection)
        return list(dict.fromkeys([*forgotten, *self._spool.forget(selection.matches)]))

    def _write(self, runs: Sequence[Run], *, replace: bool = True, unscored: bool = False) -> int:
        """Commit redacted runs as `RunTable.write` does, and return how many were written."""
        return self._runs.write(runs, replace=replace, unscored=unscored)

    def _drain(self, spool: Spool, most: int | None = None) -> bool:
        """Write a spool's runs, and return whether it is now empty."""
        # The spool does not say whether the agent's library admits unscored runs, so it may.
        return spool.drain(
            lambda run: self._runs.write([run], replace=True, unscored=True, late=True), most
        )

    def _drain_if_possible(self) -> None:
        """Write the spooled runs before a read, which a database that takes no writes may allow."""
        try:
            self._drain(self._spool)
        except (StoreError, OSError) as error:
            log.warning("The runs in %s cannot be written yet: %s", self._spool.folder, error)

    def _redeclare(self, runs: Sequence[Run]) -> int:
        """Copy each run's tools to the stored run with its id, and return how many changed."""
        tools = {run.id: run.tools for run in runs}
        with self._database.read() as connection:
            stored = self._runs.fetch(connection, list(tools))
        stale = [run for run in stored if run.tools != self._rows.clean(tools[run.id])]
        return self._write([run.but(tools=tools[run.id], feedback=[]) for run in stale])

    def _thread_of(self, run_id: str) -> tuple[str, list[str]] | None:
        """Return a stored run's thread and the ids of that thread's runs, oldest first."""
        with self._database.read() as connection:
            row = connection.execute(_THREAD_OF, {"id": run_id}).first()
            if row is None or row.thread is None:
                return None
            same = (_RUN.thread == row.thread) & (_RUN.namespace == row.namespace)
            same &= _RUN.agent == row.agent
            ordered = sa.select(_RUN.id).where(same).order_by(_RUN.created, _RUN.seq)
            return row.thread, list(connection.scalars(ordered))

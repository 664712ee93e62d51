"""Stores a run before it has ended."""

import time
from functools import partial

from bdi_plugin.effects import Work, blocking
from bdi_plugin.records.run import Run, Status
from bdi_plugin.runtime.session import Session
from bdi_plugin.store.rows import this_process


def write_snapshot(session: Session, status: Status, **changes: object) -> Work[None]:
    """Store the unfinished run, so that the store shows a crash or a wait for approval."""
    if run_writer := session.deps.run_writer:
        yield blocking(partial(run_writer.write, as_stored(session).but(status=status, **changes)))


def as_stored(session: Session) -> Run:
    """Return the run with its tool schemas, elapsed time and process filled in."""
    run, tools = session.run, session.deps.catalogs.views(session.catalog).stored
    return run.but(tools=tools, seconds=time.time() - run.created, process=this_process())

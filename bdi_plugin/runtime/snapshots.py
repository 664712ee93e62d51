"""Stores a run before it has ended."""

import time
from collections.abc import Sequence
from functools import partial

from bdi_plugin.effects import Work, blocking
from bdi_plugin.records.run import Call, Run, Status
from bdi_plugin.runtime.session import Session
from bdi_plugin.store.rows import this_process

INTERRUPTED = "the run was cancelled or abandoned"
NO_RESULT = "The run stopped before this call returned. It may or may not have taken effect."


def write_snapshot(session: Session, status: Status, **changes: object) -> Work[None]:
    """Store the unfinished run, so that the store shows a crash or a wait for approval."""
    if run_writer := session.deps.run_writer:
        run = as_stored(session, session.run.but(status=status, **changes))
        yield blocking(partial(run_writer.write, run))


def as_stored(session: Session, run: Run) -> Run:
    """Return the run with its tool schemas, elapsed time and process filled in."""
    tools = session.deps.catalogs.views(session.catalog).stored
    steps = [call.but(source="") if call.source else call for call in run.steps]
    return run.but(
        steps=steps, tools=tools, seconds=time.time() - run.created, process=this_process()
    )


def write_interrupted(session: Session, calls: Sequence[Call]) -> Work[None]:
    """Store a run that its caller stopped. If it is resumed after all, it is stored again."""
    steps = [
        c.but(status="unknown", error=NO_RESULT) if c.status == "pending" else c for c in calls
    ]
    yield from write_snapshot(session, "failed", error=INTERRUPTED, steps=steps)

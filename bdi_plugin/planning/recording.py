"""The record stage: completes the run, has it scored, and commits it before the agent returns."""

import logging
import time
from functools import partial

from bdi_plugin.execution.effects import Work, blocking
from bdi_plugin.planning.loop import announce
from bdi_plugin.planning.session import Session
from bdi_plugin.plans.plan import Plan
from bdi_plugin.store.lifting import lift, shape_of
from bdi_plugin.store.records import Feedback, Run, Status
from bdi_plugin.store.rows import this_process

log = logging.getLogger(__name__)


def record(session: Session) -> Work[None]:
    run = session.run
    if not run.finished:
        error = run.error or _unrecovered(run)
        session.amend(status="failed" if error else "completed", error=error)
    yield blocking(partial(_finish, session))
    announce(session.run.id, "finished", status=session.run.status)


def _unrecovered(run: Run) -> str | None:
    """The error of a call that failed, if nothing was done about it afterwards."""
    for failed in (call for call in run.steps if not call.succeeded):
        later = (call for call in run.steps if call.succeeded and call.wave > failed.wave)
        if not any(call.step is None or call.revision > failed.revision for call in later):
            return f"`{failed.tool}`: {failed.error}"
    return None


def snapshot(session: Session, status: Status, **changes: object) -> Work[None]:
    """Store the run as it stands, so that a crash or a wait for approval shows."""
    if journal := session.loop.journal:
        yield blocking(partial(journal.write, _whole(session).but(status=status, **changes)))


def _whole(session: Session) -> Run:
    run, tools = session.run, session.loop.toolbox(session.catalog).stored
    return run.but(tools=tools, seconds=time.time() - run.created, process=this_process())


def _finish(session: Session) -> None:
    loop, run = session.loop, _whole(session)
    host_acted = any(call.step is None for call in run.steps)
    if host_acted or (run.plan is None and run.status != "failed"):
        run = run.but(plan=lift(run, session.thread()), planned_by=None)
    run = run.but(
        shape=shape_of(run.plan or Plan(), max(session.progress.levels.values(), default=1))
    )
    run = session.progress.run = run.but(feedback=_scores(session, run))
    if loop.journal is None:
        return
    stored = loop.journal.write(
        run, unscored=bool(loop.library and loop.library.admit == "completed")
    )
    for observer in loop.manager.hook.bdi_run_finished.get_hookimpls():
        try:
            observer.function(*[stored][: len(observer.argnames)])
        except Exception:
            log.warning("bdi_run_finished of %s raised", observer.plugin_name, exc_info=True)


def _scores(session: Session, run: Run) -> list[Feedback]:
    """Each scorer is asked by itself, so that one that raises costs only its own score."""
    given = []
    for scorer in session.loop.manager.hook.bdi_score.get_hookimpls():
        try:
            score = scorer.function(*[run][: len(scorer.argnames)])
            if isinstance(score, Feedback):
                given.append(score if score.source == "model" else score.but(source="hook"))
            elif score is not None:
                given.append(Feedback.model_validate({"score": score, "source": "hook"}))
        except Exception:
            log.warning("bdi_score of %s raised", scorer.plugin_name, exc_info=True)
    return given

"""The record node: completes the run, has it scored, and commits it before the agent returns."""

import logging
from functools import partial
from typing import Literal

from bdi_plugin.effects import Work, blocking
from bdi_plugin.plans.plan import Plan
from bdi_plugin.records.lifting import lift, shape_of
from bdi_plugin.records.run import Call, Feedback, Run
from bdi_plugin.runtime.events import emit_event
from bdi_plugin.runtime.schedule import SETTLED
from bdi_plugin.runtime.session import Session
from bdi_plugin.runtime.snapshots import as_stored

log = logging.getLogger(__name__)


def record(session: Session) -> Work[Literal[""]]:
    run = session.run
    if not run.finished:
        error = run.error or _unrecovered(run)
        session.amend(status="failed" if error else "completed", error=error)
    yield blocking(partial(_finish, session))
    emit_event(session.run.id, "finished", status=session.run.status)
    return ""


def note_handoff(session: Session) -> None:
    """Before recording a run that a tool has handed to the parent graph, note what it left."""
    if left := [
        s.tool for s in session.plan.steps if session.state.outcomes.get(s.id) not in SETTLED
    ]:
        error = f"a tool handed over to another agent before `{left[0]}` had run"
        session.amend(error=session.run.error or error)


def _unrecovered(run: Run) -> str | None:
    """Return the error of the first failed call that no later revision or host call followed up."""
    for failed in (call for call in run.steps if not call.succeeded):
        later = (call for call in run.steps if call.succeeded and call.wave > failed.wave)
        if not any(_follows_up(call, failed) for call in later):
            return f"`{failed.tool}`: {failed.error}"
    return None


def _follows_up(call: Call, failed: Call) -> bool:
    if call.step is None:
        return failed.step is None or call.tool == failed.tool
    return call.revision > failed.revision


def _finish(session: Session) -> None:
    deps, run = session.deps, as_stored(session, session.run)
    host_acted = any(call.step is None for call in run.steps)
    if host_acted or (run.plan is None and run.status != "failed"):
        run = run.but(plan=lift(run, session.thread()), planned_by=None)
    run = run.but(shape=shape_of(run.plan or Plan(), max(session.state.levels.values(), default=1)))
    run = session.state.run = run.but(feedback=_scores(session, run))
    if deps.run_writer is None:
        return
    stored = deps.run_writer.write(
        run, unscored=bool(deps.library and deps.library.admit == "completed")
    )
    for observer in deps.manager.hook.bdi_run_finished.get_hookimpls():
        try:
            observer.function(*[stored][: len(observer.argnames)])
        except Exception:
            log.warning("bdi_run_finished of %s raised", observer.plugin_name, exc_info=True)


def _scores(session: Session, run: Run) -> list[Feedback]:
    """Call each `bdi_score` hook separately, so that one that raises loses only its own score."""
    given = []
    for scorer in session.deps.manager.hook.bdi_score.get_hookimpls():
        try:
            score = scorer.function(*[run][: len(scorer.argnames)])
            if isinstance(score, Feedback):
                given.append(score if score.source == "model" else score.but(source="hook"))
            elif score is not None:
                given.append(Feedback.model_validate({"score": score, "source": "hook"}))
        except Exception:
            log.warning("bdi_score of %s raised", scorer.plugin_name, exc_info=True)
    return given

"""Merges a draft into the run's plan. The merged plan is adopted only once it is verified."""

from collections.abc import Sequence

from bdi_plugin.errors import PlanSyntaxError
from bdi_plugin.plans.plan import Plan
from bdi_plugin.plans.splicing import expanded, revised
from bdi_plugin.plans.steps import SUBGOAL
from bdi_plugin.plugins.problems import Edit, Problem
from bdi_plugin.records.run import Finding
from bdi_plugin.runtime.events import emit_event
from bdi_plugin.runtime.schedule import unreviewed_writes
from bdi_plugin.runtime.session import Session
from bdi_plugin.runtime.state import Draft
from bdi_plugin.runtime.steering import in_steering_order


def draft_text(draft: Draft) -> str:
    """Return a draft's text. Raises `PlanSyntaxError` if the planner's reply was unusable."""
    if draft.fault:
        raise PlanSyntaxError(draft.fault)
    return draft.text or ""


def spliced(session: Session, draft: Draft, part: Plan) -> Plan:
    """Return the run's plan with `part` merged in, as a subgoal's steps or as a revision."""
    if draft.subgoal:
        return expanded(session.plan, draft.subgoal, part)
    if session.run.plan is None:
        return part
    used = {call.step for call in session.run.steps if call.step}
    return revised(session.plan, session.finished, used, part, session.catalog.writes)


def _level(session: Session, draft: Draft) -> int:
    return session.state.levels.get(draft.subgoal, 1) + 1 if draft.subgoal else 1


def _new(session: Session, draft: Draft, whole: Plan) -> list[str]:
    old = session.plan.by_id if draft.subgoal else session.finished
    return [name for name in whole.by_id if name not in old]


def run_problems(session: Session, draft: Draft, whole: Plan) -> list[Problem]:
    """Return the problems that depend on the run's state: the stepwise and subgoal depth limits."""
    new, deepest = _new(session, draft, whole), session.settings.limits.depth
    staged = draft.turn is not None and session.run.turns[draft.turn].kind == "stage"
    if session.settings.stepwise and len(new) > 1 and not staged:
        return [Problem("limit", new[1], "write one call at a time")]
    message = f"subgoals go at most {deepest} levels deep; use tools here"
    too_deep = new if _level(session, draft) >= deepest else []
    return [
        Problem("limit", name, message) for name in too_deep if whole.by_id[name].tool == SUBGOAL
    ]


def accept(session: Session, draft: Draft, whole: Plan) -> None:
    """Make the verified plan `whole` the run's plan, and close the draft that it came from."""
    whole = in_steering_order(whole, session.catalog)
    state, new = session.state, _new(session, draft, whole)
    state.levels |= dict.fromkeys(new, _level(session, draft))
    if draft.subgoal:
        # Steps that were blocked by the subgoal lose their outcomes, and are scheduled again.
        state.outcomes = {n: o for n, o in state.outcomes.items() if o in ("done", "skipped")}
    else:
        state.outcomes = dict.fromkeys(session.finished, "done")
        state.concluded = not new
    if session.run.plan is not None:
        session.amend(revisions=session.run.revisions + 1)
    if session.settings.review_writes:
        state.held = unreviewed_writes(whole, session.catalog, state.outcomes)
    lines = (line.strip() for line in (draft.text or "").split("\n"))
    state.reasoning = " ".join(line[1:].strip() for line in lines if line.startswith("#"))
    state.drafts.remove(draft)
    adapted = draft.turn is not None and session.run.turns[draft.turn].adapter
    author = session.run.planned_by or ("adapter" if adapted else "planner")
    session.amend(plan=whole, planned_by=author)
    session.amend_turn(draft.turn, accepted=True)
    emit_event(session.run.id, "plan", plan=whole.to_text())


def findings(found: Sequence[Problem | Edit], plan: Plan) -> list[Finding]:
    """Convert the first 100 problems or edits to the form in which a run stores them."""
    tools = {step.id: step.tool for step in plan.steps}
    return [
        Finding(
            code=f.code,
            step=f.step,
            message=f.message,
            tool=tools.get(f.step or ""),
            rule=getattr(f, "rule", None),
        )
        for f in found[:100]
    ]

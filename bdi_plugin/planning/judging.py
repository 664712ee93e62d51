"""The verify and repair stages. A draft joins the run's plan only once the whole has passed."""

from collections.abc import Sequence
from functools import partial

from bdi_plugin.errors import PlanSyntaxError
from bdi_plugin.execution.effects import Work, blocking
from bdi_plugin.execution.schedule import unreviewed_writes
from bdi_plugin.planning import prompt
from bdi_plugin.planning.loop import announce
from bdi_plugin.planning.recalling import fixers
from bdi_plugin.planning.session import EXECUTE, PLAN, Draft, Session
from bdi_plugin.planning.splicing import expanded, revised
from bdi_plugin.plans.plan import SUBGOAL, Plan
from bdi_plugin.store.records import Finding, Message
from bdi_plugin.verification.drivers import check, mend, read_leniently
from bdi_plugin.verification.problems import Edit, Problem


def verify(session: Session) -> None:
    """Accept each draft that is valid just as it was written."""
    context = session.context(finished=session.finished)
    for draft in list(session.progress.drafts):
        whole = Plan()
        try:
            whole = _spliced(session, draft, Plan.parse(_source(draft), limits=context.limits))
            problems = check(whole, context, session.loop.manager.hook.bdi_check).problems
            problems += _out_of_turn(session, draft, whole)
        except PlanSyntaxError as error:
            problems = [Problem("syntax", None, str(error))]
        if problems:
            session.amend_turn(draft.turn, problems=_findings(problems, whole))
        else:
            _accept(session, draft, whole)
    if not session.progress.drafts:
        session.progress.next = EXECUTE


def repair(session: Session) -> Work[None]:
    """Mend the rest if that can be done without a model, and otherwise ask again."""
    context = session.context(finished=session.finished)
    for draft in list(session.progress.drafts):
        whole, proposal = Plan(), None
        try:
            part, edits = read_leniently(_source(draft), context)
            spliced = _spliced(session, draft, part)
            fixed = yield blocking(partial(mend, spliced, context, session.loop.manager))
            whole, proposal = fixed.plan, fixed.proposal
            problems = fixed.report.problems + _out_of_turn(session, draft, whole)
            session.amend_turn(draft.turn, edits=_findings(edits + fixed.edits, whole))
        except PlanSyntaxError as error:
            problems = [Problem("syntax", None, str(error))]
        if not problems:
            _accept(session, draft, whole)
            continue
        announce(session.run.id, "refused", problems=[str(problem) for problem in problems])
        if draft.attempts > context.limits.retries or draft.turn is None:
            reasons = "; ".join(str(problem) for problem in problems[:5])
            session.give_up(f"no valid plan after {max(draft.attempts, 1)} attempts: {reasons}")
            return
        examples = yield blocking(partial(fixers, session, _findings(problems, whole)))
        draft.exchange += [
            Message(
                role="assistant", content=prompt.clipped((draft.text or "").strip()) or "(nothing)"
            ),
            Message(role="user", content=prompt.correction(problems, proposal, examples)),
        ]
        draft.text = None
        session.progress.next = PLAN


def _source(draft: Draft) -> str:
    if draft.fault:
        raise PlanSyntaxError(draft.fault)
    return draft.text or ""


def _spliced(session: Session, draft: Draft, part: Plan) -> Plan:
    if draft.subgoal:
        return expanded(session.plan, draft.subgoal, part)
    if session.run.plan is None:
        return part
    used = {call.step for call in session.run.steps if call.step}
    return revised(session.plan, session.finished, used, part, session.catalog.writes)


def _level(session: Session, draft: Draft) -> int:
    return session.progress.levels.get(draft.subgoal, 1) + 1 if draft.subgoal else 1


def _new(session: Session, draft: Draft, whole: Plan) -> list[str]:
    old = session.plan.by_id if draft.subgoal else session.finished
    return [name for name in whole.by_id if name not in old]


def _out_of_turn(session: Session, draft: Draft, whole: Plan) -> list[Problem]:
    """What is wrong only at this point of the run."""
    new, deepest = _new(session, draft, whole), session.loop.limits.depth
    staged = draft.turn is not None and session.run.turns[draft.turn].kind == "stage"
    if session.loop.stepwise and len(new) > 1 and not staged:
        return [Problem("limit", new[1], "write one call at a time")]
    message = f"subgoals go at most {deepest} levels deep; use tools here"
    too_deep = new if _level(session, draft) >= deepest else []
    return [
        Problem("limit", name, message) for name in too_deep if whole.by_id[name].tool == SUBGOAL
    ]


def _accept(session: Session, draft: Draft, whole: Plan) -> None:
    progress, new = session.progress, _new(session, draft, whole)
    progress.levels |= dict.fromkeys(new, _level(session, draft))
    if draft.subgoal:
        # Whatever was waiting on a subgoal is decided afresh.
        progress.outcomes = {n: o for n, o in progress.outcomes.items() if o in ("done", "skipped")}
    else:
        progress.outcomes = dict.fromkeys(session.finished, "done")
        progress.concluded = not new
    if session.run.plan is not None:
        session.amend(revisions=session.run.revisions + 1)
    if session.loop.review_writes:
        progress.held = unreviewed_writes(whole, session.catalog, progress.outcomes)
    lines = (line.strip() for line in (draft.text or "").split("\n"))
    progress.reasoning = " ".join(line[1:].strip() for line in lines if line.startswith("#"))
    progress.drafts.remove(draft)
    adapted = draft.turn is not None and session.run.turns[draft.turn].adapter
    author = session.run.planned_by or ("adapter" if adapted else "planner")
    session.amend(plan=whole, planned_by=author)
    session.amend_turn(draft.turn, accepted=True)
    announce(session.run.id, "plan", plan=whole.to_text())


def _findings(found: Sequence[Problem | Edit], plan: Plan) -> list[Finding]:
    tools = {step.id: step.tool for step in plan.steps}
    return [
        Finding(code=f.code, step=f.step, message=f.message, tool=tools.get(f.step or ""))
        for f in found[:100]
    ]

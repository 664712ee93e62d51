"""The verify node: accepts each draft that is valid just as the planner wrote it."""

from typing import Literal

from bdi_plugin.errors import PlanSyntaxError
from bdi_plugin.plans.plan import Plan
from bdi_plugin.plugins.problems import Problem
from bdi_plugin.runtime.drafts import accept, draft_text, findings, run_problems, spliced
from bdi_plugin.runtime.session import Session
from bdi_plugin.runtime.state import EXECUTE, REPAIR
from bdi_plugin.verification.drivers import check_plan


def verify(session: Session) -> Literal["bdi_repair", "bdi_execute"]:
    context = session.context(finished=session.finished)
    for draft in list(session.state.drafts):
        whole = Plan()
        try:
            whole = spliced(session, draft, Plan.parse(draft_text(draft), limits=context.limits))
            problems = check_plan(whole, context, session.deps.manager.hook.bdi_check).problems
            problems += run_problems(session, draft, whole)
        except PlanSyntaxError as error:
            problems = [Problem("syntax", None, str(error))]
        if problems:
            session.amend_turn(draft.turn, problems=findings(problems, whole))
        else:
            accept(session, draft, whole)
    return REPAIR if session.state.drafts else EXECUTE

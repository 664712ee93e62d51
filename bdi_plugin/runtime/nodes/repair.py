"""The repair node: fixes a refused draft without a model, or else asks the planner again."""

from functools import partial
from typing import Literal

from bdi_plugin import prompts
from bdi_plugin.effects import Work, blocking
from bdi_plugin.errors import PlanSyntaxError
from bdi_plugin.plans.plan import Plan
from bdi_plugin.plugins.problems import Problem
from bdi_plugin.records.run import Message
from bdi_plugin.runtime.drafts import accept, draft_text, findings, run_problems, spliced
from bdi_plugin.runtime.events import emit_event
from bdi_plugin.runtime.examples import examples_of_fixes
from bdi_plugin.runtime.session import Session
from bdi_plugin.runtime.state import EXECUTE, PLAN
from bdi_plugin.verification.drivers import read_leniently, repair_plan


def repair(session: Session) -> Work[Literal["bdi_execute", "bdi_plan"]]:
    context = session.context(finished=session.finished)
    for draft in list(session.state.drafts):
        whole, proposal = Plan(), None
        try:
            part, edits = read_leniently(draft_text(draft), context)
            joined = spliced(session, draft, part)
            fixed = yield blocking(partial(repair_plan, joined, context, session.deps.manager))
            whole, proposal = fixed.plan, fixed.proposal
            problems = fixed.report.problems + run_problems(session, draft, whole)
            session.amend_turn(draft.turn, edits=findings(edits + fixed.edits, whole))
        except PlanSyntaxError as error:
            problems = [Problem("syntax", None, str(error))]
        if not problems:
            accept(session, draft, whole)
            continue
        emit_event(session.run.id, "refused", problems=[str(problem) for problem in problems])
        if draft.attempts > context.limits.retries or draft.turn is None:
            reasons = "; ".join(str(problem) for problem in problems[:5])
            session.give_up(f"no valid plan after {max(draft.attempts, 1)} attempts: {reasons}")
            break
        examples = yield from examples_of_fixes(session, findings(problems, whole))
        draft.exchange += [
            Message(
                role="assistant", content=prompts.clipped((draft.text or "").strip()) or "(nothing)"
            ),
            Message(role="user", content=prompts.retry_message(problems, proposal, examples)),
        ]
        draft.text = None
    return PLAN if session.state.drafts else EXECUTE

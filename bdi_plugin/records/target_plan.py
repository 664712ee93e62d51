"""Derives from a run the target plan that the library stores and the trainers learn."""

import re

from bdi_plugin.plans.identifiers import identifiers, mentions
from bdi_plugin.plans.ordering import as_requested
from bdi_plugin.plans.plan import Plan
from bdi_plugin.plans.steps import ASK, REPLAN, Step
from bdi_plugin.plans.values import as_text
from bdi_plugin.records.lifting import lift
from bdi_plugin.records.run import Run

# An answer that is one short question and nothing else asks for something that the request lacked.
_QUESTION = re.compile(r"[^.!?\n\u3002\uff01\uff1f]{1,200}[?\uff1f]")


def target_plan(run: Run) -> Plan | None:
    """Return a run's corrected plan, or else the plan that ran, as a training target.

    It is None if no planner could have written it in advance. The target must stand without its
    thread, so values from earlier turns are literals. It ends where the agent had to see a list
    before it could go on.
    """
    if (plan := run.correction) is None:
        # A revised plan copies results as literals, which lifting turns back into references.
        revised = run.revisions or run.shape.levels > 1
        stale = run.plan and (run.plan.uses_seen or (run.steps and not run.planned_by))
        plan = lift(run) if revised or stale else run.plan
        if plan and (stops := [at for at, step in enumerate(plan.steps) if step.tool == REPLAN]):
            plan = plan if run.planned_by and not revised else Plan(plan.steps[: stops[0] + 1])
        if plan is None or _copies_a_result(plan, run):
            return None
        if not run.steps and not run.planned_by and _QUESTION.fullmatch(run.answer.strip()):
            return Plan((Step("s1", ASK, {"question": run.answer.strip()}),))
    return as_requested(plan, run.request)


def _copies_a_result(plan: Plan, run: Run) -> bool:
    """Return whether the plan has a literal id that could only have been read from a result."""
    said = run.said
    unsaid = [
        token
        for step in plan.steps
        for text in step.literals()
        for token in identifiers(text)
        if not mentions(said, token)
    ]
    return any(
        mentions(as_text(call.result), token) and not mentions(as_text(call.args), token)
        for token in unsaid
        for call in run.steps
    )

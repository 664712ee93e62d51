"""The recall node: finds examples for the prompt, or a proven plan to reuse."""

from functools import partial
from typing import Literal

from bdi_plugin.effects import Work
from bdi_plugin.library.library import Example, Library
from bdi_plugin.plans.plan import Plan
from bdi_plugin.runtime.examples import fits_tools, for_prompt, with_library
from bdi_plugin.runtime.session import Session
from bdi_plugin.runtime.state import PLAN, VERIFY
from bdi_plugin.verification.drivers import check_plan

_MOTIFS = 2


def recall(session: Session) -> Work[Literal["bdi_plan", "bdi_verify"]]:
    library = session.deps.library
    if library is None or not (library.reuse or _reads_examples(session)):
        return PLAN
    found = yield from with_library(session, partial(_look_up, session))
    if isinstance(found, Plan):
        session.propose(found)
        session.amend(planned_by="library")
        return VERIFY
    examples, motifs = found or ([], [])
    session.examples[:] = for_prompt(examples, session)
    session.state.motifs = [motif.to_text() for motif in motifs]
    session.state.made_up.update(*(step.literals() for motif in motifs for step in motif.steps))
    return PLAN


def _reads_examples(session: Session) -> bool:
    """Return whether any planner will read examples. An adapter backed only by the host won't."""
    reads = not session.has_host or getattr(session.planner, "reads_examples", True)
    return reads and session.wants_examples


def _look_up(session: Session, library: Library) -> Plan | tuple[list[Example], list[Plan]]:
    """Return a proven plan, or else examples and motifs (recurring parts of plans).

    It may outlive the wait for it, so it must not change the session.
    """
    run = session.run
    library._refresh(patient=False)
    if (
        library.reuse
        and run.mode == "plan"
        and not (
            run.history or run.evaluation or session.content or session.state.drafts[0].exchange
        )
    ):
        plan = library._reusable(run.request, run.namespace, run.instructions)
        if (
            plan is not None
            and check_plan(plan, session.context(), session.deps.manager.hook.bdi_check).ok
        ):
            return plan

    def usable(example: Example) -> bool:
        return example.run_id != run.id and fits_tools(example.plan, session)

    examples = library._similar(run.request, run.namespace, library.examples, usable)
    # A motif is added only if it shows a tool that is not yet shown.
    shown = {step.tool for example in examples for step in example.plan.steps}
    motifs: list[Plan] = []
    for motif in library._motifs_near(run.namespace, shown):
        tools = {step.tool for step in motif.steps}
        if len(motifs) < _MOTIFS and tools - shown and fits_tools(motif, session):
            motifs.append(motif)
            shown |= tools
    return examples, motifs

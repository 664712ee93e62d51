"""The recall node: finds examples for the prompt, or a proven plan to reuse."""

from functools import partial
from typing import Literal

from bdi_plugin.effects import Work, blocking
from bdi_plugin.library.library import Example, Library
from bdi_plugin.runtime.examples import fits_tools, for_prompt, with_library
from bdi_plugin.runtime.session import Session
from bdi_plugin.runtime.state import PLAN, VERIFY
from bdi_plugin.verification.drivers import check_plan

_MOTIFS = 2


def recall(session: Session) -> Work[Literal["bdi_plan", "bdi_verify"]]:
    library = session.deps.library
    if library is None or not (library.reuse or _reads_examples(session)):
        return PLAN
    reused = yield blocking(partial(with_library, session, partial(_recall, session)))
    return VERIFY if reused else PLAN


def _reads_examples(session: Session) -> bool:
    """Return whether any planner will read examples. An adapter backed only by the host won't."""
    return not session.has_host or getattr(session.planner, "reads_examples", True)


def _recall(session: Session, library: Library) -> bool:
    """Add examples to the session, or propose a proven plan. Return whether one was proposed."""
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
            session.propose(plan)
            session.amend(planned_by="library")
            return True

    def usable(example: Example) -> bool:
        return example.run_id != run.id and fits_tools(example.plan, session)

    examples = library._similar(run.request, run.namespace, library.examples, usable)
    session.examples[:] = for_prompt(examples, session)
    # A motif (a recurring plan fragment) is added only if it shows a tool that is not yet shown.
    shown = {step.tool for example in examples for step in example.plan.steps}
    for motif in library._motifs_near(run.namespace, shown):
        tools = {step.tool for step in motif.steps}
        if len(session.state.motifs) < _MOTIFS and tools - shown and fits_tools(motif, session):
            session.state.motifs.append(motif.to_text())
            session.state.made_up.update(*(step.literals() for step in motif.steps))
            shown |= tools
    return False

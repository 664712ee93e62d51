"""The recall stage: examples for the prompt, or a proven plan to reuse."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from bdi_plugin.execution.effects import Work, blocking
from bdi_plugin.library.library import Example, Library
from bdi_plugin.planning.session import VERIFY, Session
from bdi_plugin.plans.plan import Plan
from bdi_plugin.store.records import Finding
from bdi_plugin.verification.context import Context
from bdi_plugin.verification.drivers import check

T = TypeVar("T")

_MOTIFS = 2
_REST_SECONDS = 60.0
# An example's values are made up, so only its tools, parameters and wiring can be out of date.
_STALE = frozenset(
    {
        "unknown_tool",
        "unknown_argument",
        "missing_argument",
        "unknown_field",
        "type_mismatch",
        "policy_forbidden",
    }
)


def recall(session: Session) -> Work[None]:
    library = session.loop.library
    if library is not None and (library.reuse or _reads_examples(session)):
        yield blocking(partial(_guarded, session, partial(_recall, session)))


def _reads_examples(session: Session) -> bool:
    """An adapter with only the host behind it is shown none, so none is looked for."""
    return not session.has_host or getattr(session.planner, "reads_examples", True)


def fixers(session: Session, problems: Sequence[Finding]) -> list[tuple[str, str]]:
    """Successes that once overcame these kinds of fault."""
    faults = [(problem.code, problem.tool or "") for problem in problems]
    found = _guarded(
        session, lambda library: library._fixers(session.run.request, session.run.namespace, faults)
    )
    return _shown(
        [example for example in found or () if _current(example.plan, session)][:2], session
    )


def _guarded(session: Session, use: Callable[[Library], T]) -> T | None:
    loop = session.loop
    if loop.library is None or time.monotonic() < loop.library_resting_until:
        return None
    try:
        return use(loop.library)
    except Exception as error:
        loop.library_resting_until = time.monotonic() + _REST_SECONDS
        loop.warn_once("library", f"Planning without the success library: {error}")
        return None


def _recall(session: Session, library: Library) -> None:
    run = session.run
    library._refresh(patient=False)
    if (
        library.reuse
        and run.mode == "plan"
        and not (
            run.history or run.evaluation or session.content or session.progress.drafts[0].exchange
        )
    ):
        plan = library._reusable(run.request, run.namespace, run.instructions)
        if (
            plan is not None
            and check(plan, session.context(), session.loop.manager.hook.bdi_check).ok
        ):
            session.propose(plan)
            session.amend(planned_by="library")
            session.progress.next = VERIFY
            return

    def usable(example: Example) -> bool:
        return example.run_id != run.id and _current(example.plan, session)

    examples = library._similar(run.request, run.namespace, library.examples, usable)
    session.examples[:] = _shown(examples, session)
    # A motif earns its tokens only if it shows a tool that the examples do not.
    shown = {step.tool for example in examples for step in example.plan.steps}
    for motif in library._motifs_near(run.namespace, shown):
        tools = {step.tool for step in motif.steps}
        if len(session.progress.motifs) < _MOTIFS and tools - shown and _current(motif, session):
            session.progress.motifs.append(motif.to_text())
            session.progress.made_up.update(*(step.literals() for step in motif.steps))
            shown |= tools


def _shown(examples: Sequence[Example], session: Session) -> list[tuple[str, str]]:
    session.progress.made_up.update(*(example._made_up for example in examples))
    return [(example.request, example.plan.to_text()) for example in examples]


def _current(plan: Plan, session: Session) -> bool:
    context = Context(catalog=session.catalog, policy=session.loop.policy)
    report = check(plan, context, session.loop.manager.hook.bdi_check)
    return _STALE.isdisjoint(problem.code for problem in report.problems)

"""Checks, redacts and scores the feedback that reviewers give on a run."""

from dataclasses import replace
from typing import Any

from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.errors import BDIError
from bdi_plugin.plans.identifiers import mentions
from bdi_plugin.plans.plan import Plan
from bdi_plugin.plans.values import as_text
from bdi_plugin.plugins.problems import Problem
from bdi_plugin.records.run import Feedback, Run
from bdi_plugin.store.redaction import Redactor, skeleton
from bdi_plugin.verification.drivers import verify


def problems_with(plan: Plan, run: Run, catalog: Catalog | None = None) -> list[Problem]:
    """Verify a plan against a stored run's tools, ignoring problems that the run cannot decide.

    A run's beliefs are not stored, its real values may be redacted, and some logs list no tools.
    """
    catalog = Catalog(run.tools) if catalog is None else catalog
    excused = {"precondition", "conflict", *(() if len(catalog) else ("unknown_tool",))}
    excused |= set() if run.privacy == "full" else {"invalid_argument"}
    return [problem for problem in verify(plan, catalog).problems if problem.code not in excused]


def check_correction(plan: Plan, run: Run) -> None:
    """Raise `BDIError` if a corrected plan is invalid, since it would become training data."""
    if problems := "; ".join(map(str, problems_with(plan, run)[:5])):
        raise BDIError(f"the corrected plan is not valid for this run: {problems}")


def stored_feedback(
    run: Run, redact: Redactor, score: float | None, comment: str | None, plan: Plan | None
) -> Feedback:
    """Redact feedback under its run's privacy mode, and give it the score that it implies."""
    given = Feedback(score=score, comment=comment, plan=plan)
    [one] = redact(Run(privacy=run.privacy, feedback=[given])).feedback
    if run.privacy == "stand-ins" and plan is not None and one.plan is not None:
        one = one.but(plan=_with_copied_values(plan, one.plan, run.request))
    if score is not None:
        return one
    if plan is None:
        return one.but(score=1.0) if comment is None else one
    # If the plan is not stored, only its tools and edges can be compared.
    ours, theirs = (
        (skeleton(run.plan), skeleton(plan)) if one.plan is None else (run.plan, one.plan)
    )
    same = ours is not None and theirs is not None and ours.canonical() == theirs.canonical()
    return one.but(score=float(same))


def _with_copied_values(written: Plan, redacted: Plan, request: str) -> Plan:
    """Return the redacted plan, but keep the values that the reviewer copied from the request.

    The stored request holds stand-ins already, so those values must not be replaced a second time.
    """

    def merged(ours: Any, clean: Any) -> Any:
        if isinstance(ours, dict | list) and len(ours) != len(clean):
            return clean
        if isinstance(ours, dict):
            return dict(zip(clean, map(merged, ours.values(), clean.values()), strict=True))
        if isinstance(ours, list):
            return list(map(merged, ours, clean))
        return ours if mentions(request, as_text(ours)) else clean

    pairs = zip(written.steps, redacted.steps, strict=True)
    return redacted.with_steps(replace(new, args=merged(old.args, new.args)) for old, new in pairs)

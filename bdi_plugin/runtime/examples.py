"""Looks up past successes for a run. If the library fails, the run goes on without it."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from bdi_plugin.effects import Work, detached, within
from bdi_plugin.library.library import Example, Library
from bdi_plugin.plans.plan import Plan
from bdi_plugin.plugins.context import Context
from bdi_plugin.records.run import Finding
from bdi_plugin.runtime.session import Session
from bdi_plugin.verification.drivers import check_plan

T = TypeVar("T")

_WAIT_SECONDS, _BACKOFF_SECONDS = 10.0, 60.0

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


def examples_of_fixes(session: Session, problems: Sequence[Finding]) -> Work[list[tuple[str, str]]]:
    """Return up to two successful runs that recovered from such problems, as (request, plan)."""
    faults = [(problem.code, problem.tool or "") for problem in problems]
    found = yield from with_library(
        session, lambda library: library._fixers(session.run.request, session.run.namespace, faults)
    )
    return for_prompt(
        [example for example in found or () if fits_tools(example.plan, session)][:2], session
    )


def with_library(session: Session, use: Callable[[Library], T]) -> Work[T | None]:
    """Return `use(library)`, or None if the library is off, or failed or stalled a moment ago."""
    deps = session.deps
    if deps.library is None or time.monotonic() < deps.library_resting_until:
        return None
    try:
        using = detached(partial(use, deps.library))
        found: T = yield within(_WAIT_SECONDS, using, "the library or its embedder")
        return found
    except Exception as error:
        deps.library_resting_until = time.monotonic() + _BACKOFF_SECONDS
        deps.warn_once("library", f"Planning without the success library: {error}")
        return None


def for_prompt(examples: Sequence[Example], session: Session) -> list[tuple[str, str]]:
    """Return examples as (request, plan text), and note their made-up values in the run's state."""
    session.state.made_up.update(*(example._made_up for example in examples))
    return [(example.request, example.plan.to_text()) for example in examples]


def fits_tools(plan: Plan, session: Session) -> bool:
    """Return whether an example's plan still matches the current tools and policy."""
    context = Context(catalog=session.catalog, policy=session.settings.policy)
    report = check_plan(plan, context, session.deps.manager.hook.bdi_check)
    return _STALE.isdisjoint(problem.code for problem in report.problems)

"""`verify` and `repair`, which run the `bdi_check` and `bdi_repair` hooks on a plan."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from pluggy import HookCaller, PluginManager

from bdi_plugin.catalog.catalog import Catalog, respell
from bdi_plugin.catalog.facts import fact_literals
from bdi_plugin.errors import PlanSyntaxError
from bdi_plugin.limits import DEFAULT_LIMITS, Limits
from bdi_plugin.plans.options import ParseOptions
from bdi_plugin.plans.plan import Plan, read_plan
from bdi_plugin.plugins.context import Context, believed
from bdi_plugin.plugins.manager import checking_manager
from bdi_plugin.plugins.problems import Edit, Problem, Repaired, Report
from bdi_plugin.policy import Policy

log = logging.getLogger(__name__)

_ROUNDS = 50


def verify(
    plan: Plan | object,
    catalog: Catalog | Iterable[Any],
    beliefs: Iterable[Any] = (),
    goal: Iterable[Any] = (),
    *,
    request: str | None = None,
    plugins: Sequence[object] = (),
    policy: Policy | None = None,
    limits: Limits = DEFAULT_LIMITS,
    connected: bool = False,
) -> Report:
    """Report everything that is wrong with a plan. No tool and no model is called.

    Args:
        plan: A `Plan`, or anything that `Plan.parse` reads.
        catalog: A `Catalog`, or the tools to make one from.
        beliefs: The facts that hold at the start, as "paid(A1)". All others are false.
        goal: The facts that must hold at the end.
        request: The user's request. If given, the plan's values are compared with it.
        plugins: Plugins whose hooks run as well as the built-in ones.
        policy: Rules that the plan must obey.
        limits: The bounds on the plan's size.
        connected: Whether a plan with several disconnected parts is an error.

    Returns:
        A `Report` of problems and notices. An unparsable plan gives a `syntax` problem.

    Raises:
        ValueError: A tool, belief or goal is malformed.
    """
    context = _context(catalog, beliefs, goal, request, policy, limits, connected)
    try:
        parsed = Plan.parse(plan, limits=limits)
    except PlanSyntaxError as error:
        return unreadable(error)
    return check_plan(parsed, context, checking_manager(plugins).hook.bdi_check)


def repair(
    plan: Plan | object,
    catalog: Catalog | Iterable[Any],
    beliefs: Iterable[Any] = (),
    goal: Iterable[Any] = (),
    *,
    request: str | None = None,
    plugins: Sequence[object] = (),
    policy: Policy | None = None,
    limits: Limits = DEFAULT_LIMITS,
    connected: bool = False,
) -> Repaired:
    """Repair a plan, or a model's raw text, without a model call, and verify the result.

    Args:
        plan: A `Plan`, anything that `Plan.parse` reads, or a model's reply that holds a plan.
            The other arguments are those of `verify`.

    Returns:
        The repaired `plan`, the `edits` made, and a `report` on the result, which may still be
        invalid. Text that holds no complete plan gives an empty plan and a `syntax` problem.

    Raises:
        ValueError: A tool, belief or goal is malformed.
    """
    context = _context(catalog, beliefs, goal, request, policy, limits, connected)
    try:
        parsed, edits = read_leniently(plan, context)
    except PlanSyntaxError as error:
        return Repaired(Plan(), [], unreadable(error))
    mended = repair_plan(parsed, context, checking_manager(plugins))
    return replace(mended, edits=edits + mended.edits)


def _context(
    catalog: Catalog | Iterable[Any],
    beliefs: object,
    goal: object,
    request: str | None,
    policy: Policy | None,
    limits: Limits,
    connected: bool,
) -> Context:
    return Context(
        catalog=catalog if isinstance(catalog, Catalog) else Catalog(catalog),
        beliefs=believed(beliefs),
        goal=fact_literals(goal),
        request=request,
        policy=policy,
        limits=limits,
        connected=connected,
    )


def unreadable(error: PlanSyntaxError) -> Report:
    """Return the report for a plan that could not be parsed."""
    return Report([Problem("syntax", None, str(error))], [])


def read_leniently(source: object, context: Context) -> tuple[Plan, list[Edit]]:
    """Parse a plan leniently, and return it with an edit for each kind of fault corrected."""
    catalog = context.catalog

    def parameters(name: str) -> list[str] | None:
        tool = catalog.get(name) or catalog.get(respell(name, catalog.names) or "")
        return tool.takes.fields if tool else None

    parsing = ParseOptions(context.limits, lenient=True, parameters=parameters)
    plan = read_plan(source, parsing)
    return plan, [Edit(code, None, message) for code, message in parsing.notes]


def check_plan(plan: Plan, context: Context, checks: HookCaller) -> Report:
    """Run the `bdi_check` hooks on a plan, and drop the problems of steps that have already run."""
    if len(plan.steps) > (limit := context.limits.steps):
        message = f"the plan has {len(plan.steps):,} steps; the limit is {limit:,}"
        return Report([Problem("limit", None, message)], [])
    found: list[Problem] = []
    try:
        results = checks(plan=plan, catalog=context.catalog, context=context)
    except Exception as error:
        results = []
        found.append(_failed(error))
    # Pluggy calls the last plugin first, so reversing puts the built-in checks' problems first.
    for result in reversed(results):
        try:
            found.extend(map(_problem, [result] if isinstance(result, Problem | str) else result))
        except Exception as error:
            found.append(_failed(error))
    found = [p for p in dict.fromkeys(found) if p.step not in context.finished]
    return Report([p for p in found if not p.notice], [p for p in found if p.notice])


def _problem(found: object) -> Problem:
    if isinstance(found, str):
        return Problem("refused", None, found)
    if not isinstance(found, Problem):
        raise TypeError(f"bdi_check must give Problem objects, not {type(found).__name__}")
    return found


def _failed(error: Exception) -> Problem:
    log.warning("A bdi_check hook raised, so the plan is refused", exc_info=error)
    return Problem("check_failed", None, f"a check raised {type(error).__name__}: {error}")


def repair_plan(plan: Plan, context: Context, manager: PluginManager) -> Repaired:
    """Apply the `bdi_repair` hooks until the plan is valid or none offers a new fix.

    In an agent, a fix that changes the plan's writes is never applied. It is returned as the
    `proposal` if it is valid.
    """
    edits: list[Edit] = []
    tried = [plan]
    report = check_plan(plan, context, manager.hook.bdi_check)
    while not report.ok and report.problems[0].code != "limit" and len(tried) < _ROUNDS:
        try:
            fix = manager.hook.bdi_repair(
                plan=plan, catalog=context.catalog, context=context, report=report
            )
            if fix is None or fix.plan in tried:
                break
            verdict = check_plan(fix.plan, context, manager.hook.bdi_check)
        except Exception:
            log.warning("A bdi_repair hook raised, so repair stops here", exc_info=True)
            break
        if context.in_agent and _writes(fix.plan, context) != _writes(plan, context):
            return Repaired(plan, edits, report, fix.plan if verdict.ok else None)
        plan, report = fix.plan, verdict
        tried.append(plan)
        edits += fix.edits
    return Repaired(plan, edits, report)


def _writes(plan: Plan, context: Context) -> Counter[tuple[str, str]]:
    """Count the plan's writes by step id and tool. In an agent, no repair may change these."""
    catalog = context.catalog
    names = (
        (step.id, step.tool if catalog.get(step.tool) else respell(step.tool, catalog.names))
        for step in plan.steps
    )
    return Counter((step, tool or "") for step, tool in names if catalog.writes(tool or ""))

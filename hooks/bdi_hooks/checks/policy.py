"""Enforces a `Policy`: on the plan, and again on each call's real values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from bdi_hooks.checks.named_rules import is_known, rules_broken_by_call, rules_broken_by_plan
from bdi_hooks.checks.write_ids import ungrounded_ids
from bdi_plugin import Plan, Policy, Problem, hookimpl
from bdi_plugin.extend import (
    CONTROL,
    SUBGOAL,
    Context,
    as_text,
    leaves,
    matches,
    mentions,
    set_bits,
)

if TYPE_CHECKING:
    from bdi_plugin.extend import Call

_DISTINCTIVE = 6


@hookimpl
def bdi_check(plan: Plan, context: Context) -> Iterator[Problem]:
    if (policy := context.policy) is None:
        return
    for problem in _plan_problems(plan, policy, context):
        yield _as_set(problem, policy)


@hookimpl(tryfirst=True)
def bdi_before_step(call: Call, context: Context) -> str | None:
    if (policy := context.policy) is None:
        return None
    found = [_as_set(problem, policy) for problem in _call_problems(call, policy, context)]
    context.breaches.extend(found)
    return next((problem.message for problem in found if not problem.notice), None)


def _as_set(problem: Problem, policy: Policy) -> Problem:
    """Return a problem as it is, or as a notice if its rule is only logged."""
    return problem if policy.enforces(problem.rule or "") else replace(problem, notice=True)


def _plan_problems(plan: Plan, policy: Policy, context: Context) -> Iterator[Problem]:
    for step in plan.steps:
        yield from _forbidden(step.id, step.tool, policy)
        yield from _out_of_bounds(step.id, step.tool, step.args, policy, context)
        if policy.grounded:
            yield from ungrounded_ids(step.id, step.tool, step.args, context)
    yield from _budgets(plan, policy, context)
    if plan.graph.acyclic:
        yield from _order_problems(plan, policy, context)
        yield from _flows(plan, policy, context)
        if policy.named_rules:
            yield from rules_broken_by_plan(plan, policy, context)


def _call_problems(call: Call, policy: Policy, context: Context) -> Iterator[Problem]:
    step, tool = call.step, call.tool
    yield from _forbidden(step, tool, policy)
    if policy.writes_need_plan and step is None and context.catalog.writes(tool):
        message = f"policy: `{tool}` may run only as a step of a plan"
        yield Problem("policy_forbidden", step, message, rule="writes_need_plan")
    yield from _out_of_bounds(step, tool, call.args, policy, context)
    for pattern, most in policy.max_calls.items():
        if _counts(tool, pattern) and _spent(pattern, context) >= most:
            yield _over_budget(step, pattern, policy)
    for first, second in policy.before:
        if matches(tool, second) and not matches(tool, first) and not _ran(first, context):
            message = f"policy: `{tool}` may run only after `{first}`"
            yield Problem(
                "policy_order", step, message, rule=Policy.name_of("before", first, second)
            )
    for source, sink in policy.no_flow:
        if matches(tool, sink) and (
            _author_has_read(source, context) or _carries(call, source, context)
        ):
            yield _leak(step, tool, source, sink)
    if policy.grounded:
        yield from ungrounded_ids(step, tool, call.args, context)
    yield from rules_broken_by_call(call, policy, context)


def _in_scope(context: Context) -> Sequence[Call]:
    """Return the calls that the policy's scope covers, including those still running."""
    if context.policy is None or context.policy.scope == "run" or context.read_thread is None:
        return context.calls
    return [*context.thread.calls, *(call for call in context.calls if call.status == "pending")]


def _forbidden(step: str | None, tool: str, policy: Policy) -> Iterator[Problem]:
    # Control steps (`bdi.*`) need not be in `allow`, but can be forbidden.
    listed = policy.allow is None or any(matches(tool, name) for name in policy.allow)
    rules = [] if listed or tool in CONTROL else ["allow"]
    if any(_counts(tool, pattern) for pattern in policy.forbid):
        rules.append("forbid")
    # The message is the same for both, so it is given once, for a rule that refuses if one does.
    for rule in sorted(rules, key=policy.enforces)[-1:]:
        yield Problem("policy_forbidden", step, f"policy: `{tool}` may not be called", rule=rule)


def _out_of_bounds(
    step: str | None, tool: str, args: Mapping[str, Any], policy: Policy, context: Context
) -> Iterator[Problem]:
    for pattern, name, validator in policy.validators:
        if not matches(tool, pattern):
            continue
        known = context.catalog.get(tool)
        value = args[name] if name in args else known.default(name) if known else None
        if (name in args or value is not None) and is_known(value):
            for error in validator.iter_errors(value):
                message = f"policy: `{name}` of `{tool}`: {error.message[-200:]}"
                rule = Policy.name_of("bounds", pattern, name)
                yield Problem("policy_bounds", step, message, rule=rule)


def _counts(tool: str, pattern: str) -> bool:
    return matches(tool, pattern) and (tool not in CONTROL or pattern.startswith("bdi."))


def _spent(pattern: str, context: Context) -> int:
    return sum(call.attempted and _counts(call.tool, pattern) for call in _in_scope(context))


def _over_budget(step: str | None, pattern: str, policy: Policy) -> Problem:
    calls = f"{policy.max_calls[pattern]} calls{f' of `{pattern}`' * (pattern != '*')}"
    message = f"policy: at most {calls} in one {'run' if policy.scope == 'run' else 'conversation'}"
    return Problem("policy_budget", step, message, rule=Policy.name_of("max_calls", pattern))


def _budgets(plan: Plan, policy: Policy, context: Context) -> Iterator[Problem]:
    """Check `max_calls` for the calls that are sure to be made. The rest count when they run."""
    for pattern, most in policy.max_calls.items():
        count = _spent(pattern, context)
        for step in plan.steps:
            if (
                _counts(step.tool, pattern)
                and step.when is None
                and step.id not in context.finished
            ):
                count += len(step.each) if isinstance(step.each, list) else step.each is None
                if count > most:
                    yield _over_budget(step.id, pattern, policy)
                    break


def _ran(pattern: str, context: Context) -> bool:
    return any(call.status == "ok" and matches(call.tool, pattern) for call in _in_scope(context))


def _using(plan: Plan, pattern: str) -> int:
    return sum(1 << index for index, step in enumerate(plan.steps) if matches(step.tool, pattern))


def _order_problems(plan: Plan, policy: Policy, context: Context) -> Iterator[Problem]:
    for first, second in policy.before:
        if _ran(first, context):
            continue
        firsts = _using(plan, first)
        enough = firsts | _using(plan, SUBGOAL)
        for index in set_bits(_using(plan, second) & ~firsts):
            if not plan.graph.ancestors[index] & enough:
                step = plan.steps[index]
                message = f"policy: `{step.tool}` may run only after `{first}`; use _after"
                rule = Policy.name_of("before", first, second)
                yield Problem("policy_order", step.id, message, rule=rule)


def _author_has_read(source: str, context: Context) -> bool:
    """Whether the model that wrote the plan or call has read a result of `source`.

    If it has, it can put that result into any argument, in any words.
    """
    return any(matches(tool, source) for tool in context.seen)


def _leak(step: str | None, tool: str, source: str, sink: str) -> Problem:
    message = f"policy: data from `{source}` may not reach `{tool}`"
    return Problem("policy_flow", step, message, rule=Policy.name_of("no_flow", source, sink))


def _flows(plan: Plan, policy: Policy, context: Context) -> Iterator[Problem]:
    for source, sink in policy.no_flow:
        seen = _author_has_read(source, context)
        tainted: set[str] = set()
        for step in (plan.steps[index] for index in plan.graph.order):
            reached = not tainted.isdisjoint(step.inputs)
            if (reached or seen) and matches(step.tool, sink):
                yield _leak(step.id, step.tool, source, sink)
            if reached or matches(step.tool, source):
                tainted.add(step.id)


def _carries(call: Call, source: str, context: Context) -> bool:
    """Whether a call's arguments contain a distinctive value from a result of `source`.

    This catches data that travelled through the outside world, which no reference shows.
    """
    given = "\n".join(as_text(leaf) for _, leaf in leaves(call.args))
    values = (
        as_text(leaf)
        for earlier in _in_scope(context)
        if matches(earlier.tool, source)
        for _, leaf in leaves(earlier.result)
    )
    return any(
        len(value) >= _DISTINCTIVE
        and mentions(given, value)
        and not mentions(context.request or "", value)
        for value in values
    )

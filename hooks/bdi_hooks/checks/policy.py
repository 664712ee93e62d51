"""Enforces a `Policy`: on the plan, and again on each call's real values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from bdi_plugin import Plan, Policy, Problem, hookimpl
from bdi_plugin.extend import (
    CONTROL,
    SUBGOAL,
    Context,
    as_text,
    leaves,
    matches,
    mentions,
    references,
    set_bits,
)

if TYPE_CHECKING:
    from bdi_plugin.extend import Call

_DISTINCTIVE = 6


@hookimpl
def bdi_check(plan: Plan, context: Context) -> Iterator[Problem]:
    if (policy := context.policy) is None:
        return
    for step in plan.steps:
        if refusal := _forbidden(step.tool, policy):
            yield Problem("policy_forbidden", step.id, refusal)
        for refusal in _out_of_bounds(step.tool, step.args, policy, context):
            yield Problem("policy_bounds", step.id, refusal)
    yield from _budgets(plan, policy, context)
    if plan.graph.acyclic:
        yield from _order_problems(plan, policy, context)
        yield from _flows(plan, policy, context)


@hookimpl(tryfirst=True)
def bdi_before_step(call: Call, context: Context) -> str | None:
    policy = context.policy
    return None if policy is None else next(_refusals(call, policy, context), None)


def _refusals(call: Call, policy: Policy, context: Context) -> Iterator[str]:
    if refusal := _forbidden(call.tool, policy):
        yield refusal
    if policy.writes_need_plan and call.step is None and context.catalog.writes(call.tool):
        yield f"policy: `{call.tool}` may run only as a step of a plan"
    yield from _out_of_bounds(call.tool, call.args, policy, context)
    for pattern, most in policy.max_calls.items():
        if _counts(call.tool, pattern) and _spent(pattern, context) >= most:
            yield _over_budget(pattern, most)
    for first, second in policy.before:
        if (
            matches(call.tool, second)
            and not matches(call.tool, first)
            and not _ran(first, context)
        ):
            yield f"policy: `{call.tool}` may run only after `{first}`"
    for source, sink in policy.no_flow:
        if matches(call.tool, sink) and (
            _author_has_read(source, context) or _carries(call, source, context)
        ):
            yield _leak(source, call.tool)


def _forbidden(tool: str, policy: Policy) -> str | None:
    # Control steps (`bdi.*`) need not be in `allow`, but can be forbidden.
    named = any(_counts(tool, pattern) for pattern in policy.forbid)
    refused = named if tool in CONTROL else not policy.permits(tool)
    return f"policy: `{tool}` may not be called" if refused else None


def _out_of_bounds(
    tool: str, args: Mapping[str, Any], policy: Policy, context: Context
) -> Iterator[str]:
    for pattern, name, validator in policy.validators:
        if not matches(tool, pattern):
            continue
        known = context.catalog.get(tool)
        value = args[name] if name in args else known.default(name) if known else None
        if (name in args or value is not None) and not references(value):
            for error in validator.iter_errors(value):
                yield f"policy: `{name}` of `{tool}`: {error.message[-200:]}"


def _counts(tool: str, pattern: str) -> bool:
    return matches(tool, pattern) and (tool not in CONTROL or pattern.startswith("bdi."))


def _spent(pattern: str, context: Context) -> int:
    return sum(call.attempted and _counts(call.tool, pattern) for call in context.calls)


def _over_budget(pattern: str, most: int) -> str:
    return f"policy: at most {most} calls{f' of `{pattern}`' * (pattern != '*')} in one run"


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
                    yield Problem("policy_budget", step.id, _over_budget(pattern, most))
                    break


def _ran(pattern: str, context: Context) -> bool:
    return any(call.status == "ok" and matches(call.tool, pattern) for call in context.calls)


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
                yield Problem("policy_order", step.id, message)


def _author_has_read(source: str, context: Context) -> bool:
    """Whether the model that wrote the plan or call has read a result of `source`.

    If it has, it can put that result into any argument, in any words.
    """
    return any(matches(tool, source) for tool in context.seen)


def _leak(source: str, sink: str) -> str:
    return f"policy: data from `{source}` may not reach `{sink}`"


def _flows(plan: Plan, policy: Policy, context: Context) -> Iterator[Problem]:
    for source, sink in policy.no_flow:
        seen = _author_has_read(source, context)
        tainted: set[str] = set()
        for step in (plan.steps[index] for index in plan.graph.order):
            reached = not tainted.isdisjoint(step.inputs)
            if (reached or seen) and matches(step.tool, sink):
                yield Problem("policy_flow", step.id, _leak(source, step.tool))
            if reached or matches(step.tool, source):
                tainted.add(step.id)


def _carries(call: Call, source: str, context: Context) -> bool:
    """Whether a call's arguments contain a distinctive value from a result of `source`.

    This catches data that travelled through the outside world, which no reference shows.
    """
    given = "\n".join(as_text(leaf) for _, leaf in leaves(call.args))
    values = (
        as_text(leaf)
        for earlier in context.calls
        if matches(earlier.tool, source)
        for _, leaf in leaves(earlier.result)
    )
    return any(
        len(value) >= _DISTINCTIVE
        and mentions(given, value)
        and not mentions(context.request or "", value)
        for value in values
    )

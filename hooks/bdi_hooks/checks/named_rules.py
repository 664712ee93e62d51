"""Enforces a policy's `rules`: on each call, and on a plan where the outcome is already sure."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import Any

from bdi_hooks.checks.confirmation import is_confirmed
from bdi_plugin import Plan, Policy, Problem, Rule
from bdi_plugin.extend import CONTROL, SUBGOAL, Call, Context, Exchange, Thread, leaves, set_bits

log = logging.getLogger(__name__)

_MAY_HAVE_RUN = ("pending", "timeout", "unknown")


def is_known(value: Any) -> bool:
    """Return whether an argument is plain JSON, and so does not depend on a later result."""
    return all(isinstance(leaf, str | int | float | None) for _, leaf in leaves(value))


def rules_broken_by_call(call: Call, policy: Policy, context: Context) -> Iterator[Problem]:
    states = cache(lambda: _possible_beliefs(policy, context))
    for rule in _rules_for(call.tool, policy):
        reason = _unconfirmed(rule, call.tool, context)
        if rule.patterns:
            reason = reason or _unmet(rule, call, policy, context, states())
        if reason := reason or _checked(rule, call, context):
            yield _breach(rule, call.step, reason)


def rules_broken_by_plan(plan: Plan, policy: Policy, context: Context) -> Iterator[Problem]:
    """Yield the breaches that no result can avert. A rule's `check` waits for the real call."""
    states = cache(lambda: _possible_beliefs(policy, context))
    for index, step in enumerate(plan.steps):
        for rule in _rules_for(step.tool, policy):
            reason = None
            if context.read_thread is not None and step.when is None and step.each is None:
                reason = _unconfirmed(rule, step.tool, context)
                earlier = (plan.steps[at] for at in set_bits(plan.graph.ancestors[index]))
                tools = (one.tool for one in earlier if one.id not in context.finished)
                open_ended = any(_may_change(tool, rule, policy) for tool in tools)
                if rule.patterns and not (reason or open_ended):
                    args = {k: v if is_known(v) else None for k, v in step.args.items()}
                    call = Call(tool=step.tool, args=args)
                    if reason := _unmet(rule, call, policy, context, states()):
                        reason += "; a step counts as earlier only through a reference or _after"
            if reason:
                yield _breach(rule, step.id, reason)
            else:
                message = f"the rule `{rule.name}` is checked just before the call"
                yield Problem("deferred", step.id, message, notice=True)


def _rules_for(tool: str, policy: Policy) -> list[Rule]:
    return [] if tool in CONTROL else [rule for rule in policy.named_rules if rule.covers(tool)]


def _may_change(tool: str, rule: Rule, policy: Policy) -> bool:
    return tool == SUBGOAL or policy.result_facts.affects(tool, rule)


def _breach(rule: Rule, step: str | None, reason: str) -> Problem:
    said = f"{rule.message} ({reason})" if rule.message else reason
    return Problem("policy_rule", step, f"policy: rule `{rule.name}`: {said}", rule=rule.name)


def _unconfirmed(rule: Rule, tool: str, context: Context) -> str | None:
    pattern = rule.confirm if isinstance(rule.confirm, str) else None
    if not rule.confirm or is_confirmed(context.thread, pattern):
        return None
    wanted = f"a reply that matches {pattern}" if pattern else "a clear yes"
    return f"`{tool}` needs the user's confirmation; say what it will do, and wait for {wanted}"


def _possible_beliefs(policy: Policy, context: Context) -> list[Any]:
    """Return the facts that hold, for each way that the calls in doubt may have turned out."""
    thread, writes = _with_running_calls(context), context.catalog.writes
    reordered = [call for turn in thread.exchanges for call in _reads_first(turn.calls, writes)]
    moved = any(one is not other for one, other in zip(thread.calls, reordered, strict=True))
    histories = []
    for calls in [thread.calls, reordered] if moved else [thread.calls]:
        # A withheld result is not known, but its call was made.
        made = [c for c in calls if c.succeeded or c.status in (*_MAY_HAVE_RUN, "withheld")]
        sure = [call for call in made if call.status not in _MAY_HAVE_RUN]
        histories += [sure, made] if len(made) > len(sure) else [sure]
    return [policy.result_facts.after(calls, context.catalog) for calls in histories]


def _with_running_calls(context: Context) -> Thread:
    thread, running = context.thread, [call for call in context.calls if call.status == "pending"]
    if not running:
        return thread
    *earlier, last = thread.exchanges or [Exchange("")]
    return replace(thread, exchanges=(*earlier, replace(last, calls=(*last.calls, *running))))


def _reads_first(calls: Sequence[Call], writes: Callable[[str], bool]) -> Iterator[Call]:
    """Put each look-up before the writes that ran beside it, since it may not have seen them."""

    def moment(call: Call) -> float:
        if not writes(call.tool):
            return call.started
        return call.started + call.seconds if call.started else math.inf

    for _, wave in groupby(calls, lambda call: call.wave):
        yield from sorted(wave, key=moment)


def _unmet(
    rule: Rule, call: Call, policy: Policy, context: Context, states: list[Any]
) -> str | None:
    reasons = (policy.result_facts.unmet(rule, call, context.catalog, known) for known in states)
    return next(filter(None, reasons), None)


def _checked(rule: Rule, call: Call, context: Context) -> str | None:
    if rule.check is None:
        return None
    try:
        reason: object = rule.check(call, _with_running_calls(context))
    except Exception as error:
        log.debug("The check of the rule `%s` raised", rule.name, exc_info=True)
        return f"its check raised {type(error).__name__}: {error}"
    if reason is None or isinstance(reason, str):
        return reason
    return f"its check must return a reason or None, not {type(reason).__name__}"

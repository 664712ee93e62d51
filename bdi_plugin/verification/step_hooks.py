"""Runs the hooks that can veto a single tool call."""

import inspect
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from langgraph.errors import GraphBubbleUp
from pluggy import HookImpl, PluginManager

from bdi_plugin.plans.plan import Plan
from bdi_plugin.plans.steps import Step
from bdi_plugin.plugins.context import Context
from bdi_plugin.plugins.manager import CHECKING
from bdi_plugin.plugins.problems import Problem
from bdi_plugin.records.run import Call
from bdi_plugin.verification.drivers import check_plan

log = logging.getLogger(__name__)

_MOST_REASONS = 5


class Verdict(NamedTuple):
    """The rules that a call breaks. One that is only logged is a notice."""

    breaches: list[Problem]

    @property
    def reason(self) -> str | None:
        """Why the call must not run, or None if it may."""
        refusals = dict.fromkeys(one.message for one in self.breaches if not one.notice)
        return "\n".join(list(refusals)[:_MOST_REASONS]) or None

    @property
    def marks(self) -> dict[str, list[str]]:
        """The fields of `Call` that record the breaches, if there are any."""
        marks: dict[str, list[str]] = {}
        for rule, notice in dict.fromkeys((one.rule or "", one.notice) for one in self.breaches):
            marks.setdefault("flagged_by" if notice else "refused_by", []).append(rule)
        return marks

    def applied_to(self, call: Call) -> Call:
        """Return the call with its breaches recorded, and vetoed if it must not run."""
        vetoed = {"status": "vetoed", "error": self.reason, "result": None} if self.reason else {}
        return call.but(**self.marks, **vetoed) if self.breaches else call


class StepHooks:
    """Calls `bdi_before_step` and `bdi_after_step`. A hook that raises counts as a veto."""

    def __init__(self, manager: PluginManager) -> None:
        self.hooks = manager.hook
        built_in = [manager.get_plugin(name) for name in CHECKING]
        self.added_checks = manager.subset_hook_caller("bdi_check", built_in)

    def before(self, call: Call, context: Context, *, unverified: bool = False) -> Verdict:
        """Judge a call. If `unverified`, no `bdi_check` hook has seen the plan that it is from."""
        verdict = Verdict([])
        if context.policy is not None:
            context = replace(context, breaches=verdict.breaches)
        for name, hook in self._before_hooks():
            if reason := _ask("bdi_before_step", hook, call, context):
                if verdict.reason is None:
                    verdict.breaches.append(Problem("refused", call.step, reason, rule=name))
                return verdict
        if (call.step is None or unverified) and (found := self._as_plan(call, context)):
            verdict.breaches.append(replace(found, rule=found.rule or found.code))
        return verdict

    def _before_hooks(self) -> Iterator[tuple[str, Callable[..., Any]]]:
        """Yield each hook with its name, in pluggy's order. Pluggy does not say which answered."""
        hooks = self.hooks.bdi_before_step.get_hookimpls()
        if any(hook.wrapper or hook.hookwrapper for hook in hooks):
            yield "bdi_before_step", self.hooks.bdi_before_step
        else:
            yield from ((_name_of(hook), partial(_call, hook)) for hook in reversed(hooks))

    def after(self, call: Call, context: Context) -> str | None:
        """Return the reason to keep a call's result from later steps and models, or None."""
        return _ask("bdi_after_step", self.hooks.bdi_after_step, call, context)

    def _as_plan(self, call: Call, context: Context) -> Problem | None:
        """Run plugins' `bdi_check` hooks on a call that the host made outside any plan.

        The call is checked as the last step of a chain of the run's successful calls, so that what
        a plugin forbids in a plan is forbidden to the host too.
        """
        if not self.added_checks.get_hookimpls():
            return None
        steps: list[Step] = []
        for one in [*(earlier for earlier in context.calls if earlier.succeeded), call]:
            after = (steps[-1].id,) if steps else ()
            steps.append(Step(f"s{len(steps) + 1}", one.tool, one.args, after))
        report = check_plan(Plan(tuple(steps[-context.limits.steps :])), context, self.added_checks)
        return next((p for p in report.problems if p.step == steps[-1].id), None)


def _name_of(hook: HookImpl) -> str:
    """Name a hook by its function or, if that has the hook's own name, by its module or class."""
    name: str = getattr(hook.function, "__name__", "")
    if name.isidentifier() and name != "bdi_before_step":
        return name
    plugin = hook.plugin if inspect.ismodule(hook.plugin) else type(hook.plugin)
    return plugin.__name__.rpartition(".")[2]


def _call(hook: HookImpl, **given: Any) -> Any:
    return hook.function(*(given[name] for name in hook.argnames))


def _ask(name: str, hook: Callable[..., Any], call: Call, context: Context) -> str | None:
    try:
        reason = hook(call=call, context=context)
    except GraphBubbleUp:
        raise
    except Exception as error:
        log.warning("%s raised, which counts as a veto", name, exc_info=True)
        return f"{name} raised {type(error).__name__}: {error}"
    return None if reason is None else str(reason) or "vetoed"

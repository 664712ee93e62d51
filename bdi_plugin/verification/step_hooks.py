"""Runs the hooks that can veto a single tool call."""

import logging

from langgraph.errors import GraphBubbleUp
from pluggy import HookCaller, PluginManager

from bdi_plugin.plans.plan import Plan
from bdi_plugin.plans.steps import Step
from bdi_plugin.plugins.context import Context
from bdi_plugin.plugins.manager import CHECKING
from bdi_plugin.records.run import Call
from bdi_plugin.verification.drivers import check_plan

log = logging.getLogger(__name__)


class StepHooks:
    """Calls `bdi_before_step` and `bdi_after_step`. A hook that raises counts as a veto."""

    def __init__(self, manager: PluginManager) -> None:
        self.hooks = manager.hook
        built_in = [manager.get_plugin(name) for name in CHECKING]
        self.added_checks = manager.subset_hook_caller("bdi_check", built_in)

    def before(self, call: Call, context: Context) -> str | None:
        """Return the reason why a call must not run, or None if it may."""
        reason = _ask(self.hooks.bdi_before_step, call, context)
        return reason or (self._as_plan(call, context) if call.step is None else None)

    def after(self, call: Call, context: Context) -> str | None:
        """Return the reason to keep a call's result from later steps and models, or None."""
        return _ask(self.hooks.bdi_after_step, call, context)

    def _as_plan(self, call: Call, context: Context) -> str | None:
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
        return next((p.message for p in report.problems if p.step == steps[-1].id), None)


def _ask(hook: HookCaller, call: Call, context: Context) -> str | None:
    try:
        reason = hook(call=call, context=context)
    except GraphBubbleUp:
        raise
    except Exception as error:
        log.warning("%s raised, which counts as a veto", hook.name, exc_info=True)
        return f"{hook.name} raised {type(error).__name__}: {error}"
    return None if reason is None else str(reason) or "vetoed"

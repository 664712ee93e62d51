"""Derives a category from a task's right plan, for tasks that have none."""

from bdi_plugin import Plan
from bdi_plugin.extend import ASK


def category_by_shape(plan: Plan) -> str:
    if any(step.tool == ASK for step in plan.steps):
        return "clarifying"
    if len(plan.steps) < 2:
        return "single" if plan.steps else "no-tool"
    if len(plan.graph.parts()) > 1:
        return "parallel"
    return "sequential" if plan.graph.depth == len(plan.steps) else "fork-join"


def category_by_tool(plan: Plan | None) -> str:
    """Use the plan's last tool as its category, since that best indicates what was asked."""
    return plan.steps[-1].tool if plan and plan.steps else ""

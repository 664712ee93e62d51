"""A plan's steps as STRIPS actions."""

from bdi_plugin import Catalog, Plan
from bdi_plugin.extend import Action, write_value

NOTHING = Action((), frozenset(), frozenset())


def actions_of(plan: Plan, catalog: Catalog) -> list[Action]:
    """Return each step's action, which is `NOTHING` if its tool is unknown or undeclared."""
    actions = []
    for step in plan.steps:
        tool = catalog.get(step.tool)
        if tool is None or not (tool.traits.requires or tool.traits.effects):
            actions.append(NOTHING)
        else:
            item = "item" if step.each is None else f"(item of {write_value(step.each)})"
            actions.append(tool.action(step.args, item))
    return actions

"""Writes out the values that a plan names on lines of their own, wherever later lines use them."""

from typing import Any

from bdi_plugin.errors import PlanSyntaxError
from bdi_plugin.limits import Limits
from bdi_plugin.plans.binding import Expansion, check_nesting
from bdi_plugin.plans.steps import Step
from bdi_plugin.plans.values import NOT_A_CONDITION, Operation, Ref, indexed, references, substitute


class NamedValues:
    """The values named so far. A name is shorthand: it is no step, and no `Plan` holds it."""

    def __init__(self, limits: Limits) -> None:
        self.steps: set[str] = set()
        """The ids of the steps so far, which no value may take."""
        self._limits, self._expansion = limits, Expansion(limits)
        self._values: dict[str, Any] = {}
        self._unused: dict[str, None] = {}

    def knows(self, name: str) -> bool:
        """Return whether an earlier line gave this name to a step or to a value."""
        return name in self.steps or name in self._values

    def define(self, name: str, value: Any) -> None:
        if name in self.steps:
            raise PlanSyntaxError(f"`{name}` is a step already; give the value another name")
        self._values[name] = self._written_out(value)
        self._unused[name] = None

    def expanded(self, step: Step) -> Step:
        """Return a step with its named values written out and its constants worked out."""
        if step.id in self._values:
            raise PlanSyntaxError(f"`{step.id}` names a value already; give the step another id")
        args = {name: self._argument(value) for name, value in step.args.items()}
        each, when = self._argument(step.each), self._written_out(step.when)
        if step.each is not None and not isinstance(each, Ref | Operation | list):
            raise PlanSyntaxError(f"step {step.id} can be repeated only over a list or a result")
        if step.when is not None and (when is None or isinstance(when, NOT_A_CONDITION)):
            raise PlanSyntaxError(f"the condition of step {step.id} does not depend on a result")
        after = references(self._written_out([Ref(name) for name in step.after]))
        return Step(step.id, step.tool, args, tuple(ref.step for ref in after), when, each)

    def finish(self) -> None:
        """Refuse a value that no later line uses, since it would be lost."""
        for name in self._unused:
            raise PlanSyntaxError(
                f"`{name}` is not a call, and no later line uses it; "
                f"write `{name} = tool(name=value)`, or pass the value to a step"
            )

    def _argument(self, value: Any) -> Any:
        folded = self._expansion.folded(self._written_out(value))
        check_nesting(folded, self._limits)
        return folded

    def _written_out(self, value: Any) -> Any:
        def written(ref: Ref) -> Any:
            if ref.step not in self._values:
                return ref
            self._unused.pop(ref.step, None)
            self._expansion.count(self._values[ref.step])
            return indexed(self._values[ref.step], *ref.path)

        value = substitute(value, written)
        check_nesting(value, self._limits)
        return value

"""The values that checks and repairs return."""

from dataclasses import dataclass, field

from bdi_plugin.plans.plan import Plan


@dataclass(frozen=True)
class Problem:
    """Something wrong with a plan, as reported by a check.

    Args:
        code: A short name for the kind of problem, such as "unknown_tool".
        step: The id of the step at fault, or None for the whole plan.
        message: The explanation. The planner reads it, so it should say what would be right.
        notice: Whether this is only a warning, which does not stop the plan from running.
        rule: The name of the policy's rule that is broken, if one is.
    """

    code: str
    step: str | None
    message: str
    notice: bool = False
    rule: str | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"{self.step}: {self.message}" if self.step else self.message


@dataclass(frozen=True)
class Report:
    """The result of verifying a plan. It is truthy if the plan may run.

    Args:
        problems: The problems that stop the plan from running.
        notices: The warnings, which do not.
    """

    problems: list[Problem]
    notices: list[Problem]

    @property
    def ok(self) -> bool:
        """Whether the plan may run."""
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok


@dataclass(frozen=True)
class Edit:
    """One change that a repair made.

    Args:
        code: A short name for the kind of change.
        step: The id of the step that changed, or None for the whole plan.
        message: A description of the change.
    """

    code: str
    step: str | None
    message: str

    def __str__(self) -> str:
        return f"{self.step}: {self.message}" if self.step else self.message


@dataclass(frozen=True)
class Fix:
    """The result of a `bdi_repair` hook.

    Args:
        plan: The whole plan after the repair.
        edits: The changes that were made.
    """

    plan: Plan
    edits: list[Edit]


@dataclass(frozen=True)
class Repaired:
    """The outcome of `repair`. `report` is the verdict on `plan`, which may still be invalid."""

    plan: Plan
    edits: list[Edit]
    report: Report
    proposal: Plan | None = None
    """In an agent: a plan that would pass, but only with a write inserted or dropped."""

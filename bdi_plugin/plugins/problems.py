"""What checks and repairs report."""

from dataclasses import dataclass

from bdi_plugin.plans.plan import Plan


@dataclass(frozen=True)
class Problem:
    """Something wrong with a plan, put so that a model can act on it. A notice refuses nothing."""

    code: str
    step: str | None
    message: str
    notice: bool = False

    def __str__(self) -> str:
        return f"{self.step}: {self.message}" if self.step else self.message


@dataclass(frozen=True)
class Report:
    """The verdict on a plan."""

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
    """One change that a repair made."""

    code: str
    step: str | None
    message: str

    def __str__(self) -> str:
        return f"{self.step}: {self.message}" if self.step else self.message


@dataclass(frozen=True)
class Fix:
    """What a `bdi_repair` hook returns."""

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

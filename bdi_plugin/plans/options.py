"""The options for parsing a plan, and the record of what a lenient parse corrected."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from bdi_plugin.errors import PlanSyntaxError
from bdi_plugin.limits import Limits


@dataclass
class ParseOptions:
    """Settings for one parse. `Plan.parse` is strict; `repair` is lenient and reports `notes`."""

    limits: Limits
    lenient: bool = False
    parameters: Callable[[str], Sequence[str] | None] = lambda tool: None
    """Returns a tool's parameter names in order, or None if there is no such tool."""
    notes: dict[tuple[str, str], None] = field(default_factory=dict)
    """The corrections made so far, as an ordered set of (edit code, message)."""

    def note(self, code: str, done: str) -> None:
        self.notes[code, done] = None

    def forgive(self, code: str, fault: str, done: str) -> None:
        """Raise `fault` in a strict parse. In a lenient one, record the correction `done`."""
        if not self.lenient:
            raise PlanSyntaxError(fault)
        self.note(code, done)

    def count(self, steps: int) -> None:
        """Stop parsing past ten times the step limit. `verify` reports a smaller excess."""
        if steps > 10 * max(self.limits.steps, 1):
            raise PlanSyntaxError(f"the plan is far past the limit of {self.limits.steps:,} steps")

    @staticmethod
    def numbered(name: str) -> str:
        """Return the id for a `$` reference. `$1` keeps its `$` until all the ids are known."""
        return f"${name}" if name.isdigit() else name

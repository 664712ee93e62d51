"""How forgiving a read is, and what it had to forgive."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from bdi_plugin.errors import PlanSyntaxError
from bdi_plugin.limits import Limits


@dataclass
class ParseOptions:
    """`Plan.parse` reads strictly. `repair` reads leniently, and lists the notes as edits."""

    limits: Limits
    lenient: bool = False
    parameters: Callable[[str], Sequence[str] | None] = lambda tool: None
    """A tool's parameters in order, or None if there is no such tool."""
    notes: dict[tuple[str, str], None] = field(default_factory=dict)

    def note(self, code: str, done: str) -> None:
        self.notes[code, done] = None

    def forgive(self, code: str, fault: str, done: str) -> None:
        if not self.lenient:
            raise PlanSyntaxError(fault)
        self.note(code, done)

    def count(self, steps: int) -> None:
        """`verify` reports a plan that is too long. One ten times too long is not even read."""
        if steps > 10 * max(self.limits.steps, 1):
            raise PlanSyntaxError(f"the plan is far past the limit of {self.limits.steps:,} steps")

    @staticmethod
    def numbered(name: str) -> str:
        """The id that a `$` reference means. `$1` stays open until all the ids are known."""
        return f"${name}" if name.isdigit() else name

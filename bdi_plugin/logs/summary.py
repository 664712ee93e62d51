"""Counts what an import stores, leaves out and cannot read."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from pydantic import ValidationError

from bdi_plugin.records.run import Run

_MOST_KINDS = 100
_BAD_RECORD = (TypeError, LookupError, AttributeError, RecursionError, OverflowError)


@dataclass
class ImportSummary:
    report: Callable[[str, int, str], None]
    """Called with the file, the line and the cause for each record that cannot be used."""
    imported: int = 0
    known: int = 0
    redeclared: int = 0
    calls: int = 0
    repeated: int = 0
    """The records that a later record of the same conversation holds in full."""
    bad: int = 0
    formats: set[str] = field(default_factory=set)
    skipped: Counter[str] = field(default_factory=Counter)
    sample: list[Run] = field(default_factory=list)
    """The runs of the first conversation with a tool call, or else of the first of all."""

    def skip(self, what: str) -> None:
        what = what[:120]
        listed = what in self.skipped or len(self.skipped) < _MOST_KINDS
        self.skipped[what if listed else "other"] += 1

    def refuse(self, place: tuple[str, int], cause: str) -> None:
        self.bad += 1
        self.report(*place, cause)

    @contextmanager
    def guarded(self, place: tuple[str, int]) -> Iterator[None]:
        """Count and report an error that a bad record causes, so that the import goes on."""
        try:
            yield
        except ValidationError as error:
            problem = error.errors()[0]
            self.refuse(place, f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}")
        except ValueError as error:
            self.refuse(place, str(error))
        except _BAD_RECORD as error:
            self.refuse(place, f"a field is missing or of the wrong type ({error!r})")

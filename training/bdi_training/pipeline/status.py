"""Keeps a training's progress, and the cause of its failure, in the store for the dashboard."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from bdi_plugin.extend import BDIError, Curves, Progress, new_id
from bdi_training.reporter import ProgressReporter

_EVERY_SECONDS = 2.0


class Status:
    """One training's status. Only the first rank's is `stored`."""

    def __init__(self, curves: Curves, *, stored: bool) -> None:
        self.curves, self.stored = curves, stored
        self.training = new_id()
        """The training's id. One that resumes takes its earlier id before it reports anything."""
        self._last, self._written = Progress("Reading the logs"), -math.inf

    def update(self, phase: str, done: float, seconds_left: float | None) -> None:
        due = phase != self._last.phase or time.monotonic() - self._written > _EVERY_SECONDS
        self._last = Progress(phase, done, seconds_left)
        if due and self.stored:
            self._written = time.monotonic()
            self.curves.report(self.training, self._last)

    @contextmanager
    def following(self, reporter: ProgressReporter) -> Iterator[None]:
        """Store what the reporter's bars show, and the cause of any error."""
        before, reporter.watcher = reporter.watcher, self.update
        try:
            yield
        except Exception as error:
            if self.stored:
                self.curves.report(self.training, self._last._replace(error=cause_of(error)))
            raise
        finally:
            reporter.watcher = before


def cause_of(error: Exception) -> str:
    return (str(error) if isinstance(error, BDIError) else repr(error))[:2_000]

"""Tries a candidate and the live adapter on the same held-out tasks, within the gate's time."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bdi_adapters.manifest import Manifest
from bdi_adapters.planner import LocalPlanner
from bdi_adapters.registry import Registry
from bdi_plugin.extend import BDIError
from bdi_training.evaluation.heldout import HeldOut
from bdi_training.evaluation.replay import AT_ONCE
from bdi_training.evaluation.trials import Trial
from bdi_training.reporter import ProgressReporter

_INCUMBENT_SHARE, _MOST_INCUMBENT_SECONDS = 0.4, 62


@dataclass(frozen=True)
class GateRun:
    """Runs the gate's trials for the candidate and for the incumbent, which is the live adapter."""

    adapter: Path
    """The folder with the candidate's files."""
    incumbent: Manifest | None
    registry: Registry
    reporter: ProgressReporter
    seconds: float
    """The time budget, after which no new task is started."""

    def trials(
        self, candidate: Manifest, held_out: HeldOut, **options: Any
    ) -> tuple[list[Trial], list[Trial] | None]:
        """Return the candidate's trials, and the incumbent's or None if there is no incumbent.

        The candidate is loaded from its files, just as an agent will load it.
        """
        began, staging = time.monotonic(), Registry(self.adapter.with_name("staging"))

        def side(title: str, place: Registry, version: str, seconds: float) -> list[Trial]:
            where: dict[str, Any] = {"registry": place.location, "home": self.registry.home}
            planner = LocalPlanner(adapter=version, **where, **options)
            made = held_out.trials(planner, None, AT_ONCE, began + seconds)
            return self.reporter.gather(f"Gate: {title}", made, len(held_out))

        version = staging.publish(self.adapter, candidate).version
        # The candidate's trials also calibrate its thresholds, so it gets any further time.
        kept = min(_INCUMBENT_SHARE * self.seconds, _MOST_INCUMBENT_SECONDS)
        new = side("the candidate", staging, version, self.seconds - kept * bool(self.incumbent))
        if len(new) < len(held_out):
            self.reporter.say(f"The gate's time allowed {len(new):,} of {len(held_out):,} tasks.")
        if self.incumbent is None:
            return new, None
        live = self.incumbent.version
        return new, side(live, self.registry, live, self.seconds)

    @staticmethod
    def paired(new: list[Trial], old: list[Trial] | None) -> tuple[list[Trial], list[Trial] | None]:
        """Keep only the trials of the tasks that both adapters had time for."""
        if old is not None:
            both = {trial.task for trial in new} & {trial.task for trial in old}
            new, old = ([trial for trial in side if trial.task in both] for side in (new, old))
        if not new:
            raise BDIError("the gate's time ran out before any task was done")
        return new, old

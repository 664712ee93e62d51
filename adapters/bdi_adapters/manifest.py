"""The records that a registry stores. Fields may be added with a default, and never removed."""

import math
import time
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from bdi_adapters.prompt_format import PromptFormat
from bdi_plugin.extend import BDIError, TranscriptFormat

FORMAT = 3
"""The newest format that this release reads. A record is written in the oldest that can hold it."""


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Calibration(_Record):
    """The data from which the cascade decides whether to trust an adapter's plan."""

    words: frozenset[str] = frozenset()
    """Hashes of the words in the adapter's training requests."""
    novelty: float = 0.0
    """The largest share of unknown words that a familiar request may have."""
    trials: list[tuple[float, bool]] = Field(default_factory=list)
    """The confidence and the success of each gate task whose request was familiar."""


class WriteThreshold(_Record):
    """The gate's result if writes below `confidence` had been left to the host."""

    confidence: float
    turns: int
    """The number of turns in which the adapter made a write."""
    wrong: int
    """The number of those turns with a write that the log lacks."""
    bound: float
    """The upper confidence bound on `wrong / turns`."""


class Thresholds(_Record):
    """The confidence that an adapter which reads transcripts needs to make a read or a write."""

    reads: float = 0.5
    writes: list[WriteThreshold] = Field(default_factory=list)
    """Thresholds on a write's own line. Releases that do not know `joint_writes` go by these."""
    joint_writes: list[WriteThreshold] = Field(default_factory=list)
    """Thresholds on the product of the confidences in a write and in its turn's earlier calls."""
    wrong_writes: float = 0.02
    """The allowed rate of wrong writes, from `bdi train --wrong-writes`."""

    def for_writes(self, wrong_writes: float | None = None) -> float:
        """Return the lowest threshold shown to keep wrong writes within the rate, or infinity."""
        rate = self.wrong_writes if wrong_writes is None else wrong_writes
        safe = (one for one in self.joint_writes or self.writes if one.bound <= rate)
        return min((one.confidence for one in safe), default=math.inf)


class Manifest(_Record):
    """Describes one adapter version: how it was trained, how to prompt it, and its gate result."""

    format: int = 1
    version: str = ""
    created: float = Field(default_factory=time.time)
    base: str
    revision: str | None = None
    parent: str | None = None
    method: str = ""
    settings: dict[str, Any] = Field(default_factory=dict)
    style: PromptFormat = PromptFormat()
    transcript: TranscriptFormat | None = None
    """The transcript format. If None, the adapter writes whole plans, prompted as `style` says."""
    thresholds: Thresholds = Thresholds()
    runs: list[str] = Field(default_factory=list)
    """The ids of the runs that the adapter was trained on, apart from its parent's."""
    gate: dict[str, Any] | None = None
    calibration: Calibration = Calibration()
    checksums: dict[str, str] = Field(default_factory=dict)


class Recalibration(_Record):
    """A manifest's `thresholds` and `calibration.trials`, measured again on another back end."""

    format: int = 1
    thresholds: Thresholds
    trials: list[tuple[float, bool]]

    def applied(self, manifest: Manifest) -> Manifest:
        calibration = manifest.calibration.model_copy(update={"trials": self.trials})
        return manifest.model_copy(
            update={"thresholds": self.thresholds, "calibration": calibration}
        )


class Canary(_Record):
    """A version on trial, which serves `share` of the threads."""

    version: str
    share: float = Field(gt=0, lt=1)
    since: float = Field(default_factory=time.time)


class RolloutState(_Record):
    """The versions being served. Each change is a new file, numbered one higher than the last."""

    format: int = 1
    number: int = 0
    promoted: list[str] = Field(default_factory=list)
    """The promoted versions as a stack, with the live version last."""
    canary: Canary | None = None
    reason: str = ""
    spot_checks: float = 0.0
    """The share of turns that a cascade leaves to the host regardless. The autopilot sets it."""

    @property
    def live(self) -> str | None:
        return self.promoted[-1] if self.promoted else None


Stored = TypeVar("Stored", Manifest, Recalibration, RolloutState)


def readable(record: Stored, name: str) -> Stored:
    """Return the record, unless its format is one that this release does not know."""
    if record.format > FORMAT:
        raise BDIError(f"{name} is from a newer release; upgrade bdi-plugin")
    return record

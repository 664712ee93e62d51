"""The records of a registry. Fields may be added with a default, and never taken away."""

import math
import time
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from bdi_adapters.prompt_format import PromptFormat
from bdi_plugin.extend import TranscriptFormat

FORMAT = 3
"""The newest that can be read. A record is written as the oldest that can hold it."""


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Calibration(_Record):
    """What the gate saw of an adapter's judgement of its own plans."""

    words: frozenset[str] = frozenset()
    """Hashes of the words of the requests that it was trained on."""
    novelty: float = 0.0
    """The largest share of other words in a familiar request."""
    trials: list[tuple[float, bool]] = Field(default_factory=list)
    """The confidence and the success of each familiar task."""


class WriteThreshold(_Record):
    """What the gate would have seen, had writes below some confidence been left to the host."""

    confidence: float
    turns: int
    """Those in which the adapter wrote."""
    wrong: int
    """Those with a write that the log lacks."""
    bound: float
    """The upper confidence bound on their share."""


class Thresholds(_Record):
    """When the calls of an adapter that reads transcripts are trusted."""

    reads: float = 0.5
    writes: list[WriteThreshold] = Field(default_factory=list)
    wrong_writes: float = 0.02
    """The rate that training was asked for."""

    def for_writes(self, wrong_writes: float | None = None) -> float:
        """The lowest confidence that is shown to keep to a rate, or infinity if none is."""
        rate = self.wrong_writes if wrong_writes is None else wrong_writes
        return min((one.confidence for one in self.writes if one.bound <= rate), default=math.inf)


class Manifest(_Record):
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
    """If it reads transcripts. Otherwise it writes whole plans, from a prompt in its `style`."""
    thresholds: Thresholds = Thresholds()
    runs: list[str] = Field(default_factory=list)
    """The logged runs that it was trained on, apart from its parent's."""
    gate: dict[str, Any] | None = None
    calibration: Calibration = Calibration()
    checksums: dict[str, str] = Field(default_factory=dict)


class Canary(_Record):
    version: str
    share: float = Field(gt=0, lt=1)
    since: float = Field(default_factory=time.time)


class RolloutState(_Record):
    """What is being served. Each change is a new file, numbered one higher than the last."""

    format: int = 1
    number: int = 0
    promoted: list[str] = Field(default_factory=list)
    """A stack, with the live version on top."""
    canary: Canary | None = None
    reason: str = ""

    @property
    def live(self) -> str | None:
        return self.promoted[-1] if self.promoted else None

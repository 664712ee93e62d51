"""What a `bdi_trainers` plugin is given, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from bdi_adapters.style import Style
from bdi_training.dataset import Example
from bdi_training.environments.types import Environment


@dataclass(frozen=True, kw_only=True)
class Job:
    """A trainer leaves a PEFT adapter in `output`, within `minutes`."""

    base: str
    revision: str | None
    parent: Path | None
    """The adapter to go on from."""
    examples: Sequence[Example]
    style: Style
    environment: Environment | None
    minutes: float
    seed: int
    output: Path
    say: Callable[[str], None]
    progress: Callable[[float, str], None]
    """Takes the share done, and a few words on how it is going."""


class Trained(NamedTuple):
    method: str
    settings: dict[str, Any]
    runs: list[str]
    """The runs that it really saw."""
    revision: str | None

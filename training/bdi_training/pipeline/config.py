"""The options of `bdi train`."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from bdi_plugin.extend import BDIError
from bdi_training.evaluation.heldout import Selection

PromptKind = Literal["transcript", "plan"]


class OutdatedError(BDIError):
    """Ends a training whose adapter could not be used, and discards its checkpoints."""


@dataclass(frozen=True, kw_only=True)
class TrainConfig(Selection):
    """The configuration of one training. Most fields are options of `bdi train`."""

    method: str
    base: str
    minutes: float
    promote: bool = False
    canary: float | None = None
    fresh: bool = False
    min_success: float = 0.0
    wrong_writes: float = 0.02
    host_only: Sequence[str] = ()
    prompt_format: PromptKind | None = None
    seed: int = 0
    settings: Mapping[str, Any] = field(default_factory=dict)
    wandb: bool = False
    vllm: Sequence[str] = ()
    gate_seconds: float = 155
    """The gate's time. By default, the command overruns `minutes` by at most three minutes."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """Entries to add to the manifest's `settings`, by which the adapter can be found again."""
    each_step: Callable[[], None] = lambda: None
    """Is called after each step of the training, and may raise `OutdatedError`."""
    began: float = field(default_factory=time.monotonic)
    """When the command started, from which the gate's deadline is counted."""

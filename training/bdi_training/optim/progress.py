"""The state of a training run, and the checkpoint files from which it resumes."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from bdi_plugin.extend import BDIError


@dataclass
class TrainState:
    step: int = 0
    seconds: float = 0.0
    stopped: str = ""
    """The reason that training stopped, or "" while it is running."""
    runs: set[str] = field(default_factory=set)
    practised: dict[str, str] = field(default_factory=dict)
    figures: dict[str, float] = field(default_factory=dict)
    """The moving average of each metric."""
    checks: list[float] = field(default_factory=list)
    """The success rate at each validation check."""
    best: dict[str, torch.Tensor] | None = None
    """The weights at the highest of `checks`."""
    margin: float = 0.0
    """The standard error of the best check's success rate."""

    def note(self, figures: dict[str, float]) -> None:
        for name, value in figures.items():
            self.figures[name] = 0.8 * self.figures.get(name, value) + 0.2 * value

    def note_check(self, successes: list[bool], weights: dict[str, torch.Tensor]) -> None:
        rate = sum(successes) / len(successes)
        if rate >= max(self.checks, default=0):
            self.best, self.margin = weights, math.sqrt(rate * (1 - rate) / len(successes))
        self.checks.append(rate)

    @property
    def checks_without_gain(self) -> int:
        return len(self.checks) - 1 - self.checks.index(max(self.checks))

    @property
    def has_fallen(self) -> bool:
        """Whether the last check is more than a standard error below the best one.

        A smaller drop is ignored, because the later weights have seen more data.
        """
        return bool(self.checks) and self.checks[-1] < max(self.checks) - self.margin


def save(path: Path, content: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(content, draft := path.with_suffix(".part"))
    draft.replace(path)


def load(path: Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    try:
        content: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise BDIError(f"the checkpoint {path} is damaged; delete it to start again") from error
    return content

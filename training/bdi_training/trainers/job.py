"""What a `bdi_trainers` plugin is given, and what it gives back."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from bdi_adapters.style import Style
from bdi_plugin import Run
from bdi_plugin.transcripts.conversations import Conversation
from bdi_plugin.transcripts.format import TranscriptFormat
from bdi_training.environments.types import Environment
from bdi_training.examples import Example

NO_EXAMPLES = (
    'log runs with BDIMiddleware(mode="observe") or `bdi import`, then score the right ones '
    "with `bdi feedback`"
)
_ENOUGH = 20


@dataclass(frozen=True, kw_only=True)
class Job:
    """A trainer leaves a PEFT adapter in `output`, within `minutes`. Nothing here is held out."""

    base: str
    revision: str | None
    parent: Path | None
    """The adapter to go on from."""
    examples: Sequence[Example]
    """The plans of logged successes."""
    style: Style
    environment: Environment | None
    minutes: float
    seed: int
    output: Path
    say: Callable[[str], None]
    progress: Callable[[float, str], None]
    """Takes the share done, and a few words on how it is going."""
    references: Sequence[Example] = ()
    """The environment's own plans for its training tasks."""
    fixes: Sequence[Example] = ()
    """Logged failures, each with the right plan."""
    traffic: Sequence[Run] = ()
    """Logged runs, scored or not."""
    learned: Collection[str] = ()
    """The runs that the parent and its ancestors were trained on."""
    reserved: Collection[str] = ()
    """The requests of evaluation tasks."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    curves: Callable[[str, int, Mapping[str, float]], None] = lambda *_: None
    """Takes a method's name, a step and its figures."""
    checkpoints: Path | None = None
    """A folder that the same command finds again after a kill."""
    tensorboard: Path | None = None
    wandb: bool = False
    vllm: Sequence[str] = ()
    """Servers to sample on, in place of the local decoder."""
    stop_when_solved: bool = False
    transcript: TranscriptFormat | None = None
    """Set if the adapter is to read transcripts. Then `conversations` is its only data."""
    conversations: Sequence[Conversation] = ()

    @property
    def lessons(self) -> list[Example]:
        """The plans to imitate: the logs' own, and the environment's too if those are few."""
        return [*self.examples, *(self.references if len(self.examples) < _ENOUGH else ())]


class Trained(NamedTuple):
    method: str
    settings: dict[str, Any]
    runs: list[str]
    """The runs that it really saw."""
    revision: str | None
    style: Style | None = None
    """If it is not the job's."""
    practised: Sequence[tuple[str, str]] = ()
    """Requests beyond the examples that it has learned, with their plans."""


_Trainer = TypeVar("_Trainer", bound=Callable[[Job], Trained])


def reads_transcripts(trainer: _Trainer) -> _Trainer:
    """Mark a trainer that can learn from `Job.conversations`. Any other is given whole plans."""
    trainer.reads_transcripts = True  # type: ignore[attr-defined]
    return trainer

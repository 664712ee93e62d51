"""What a `bdi_trainers` plugin is given, and what it gives back."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from bdi_adapters.prompt_format import PromptFormat
from bdi_plugin import Run
from bdi_plugin.extend import Conversation, TranscriptFormat
from bdi_training.data.examples import PlanExample
from bdi_training.environments.types import Environment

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
    examples: Sequence[PlanExample]
    """The plans of logged successes."""
    style: PromptFormat
    environment: Environment | None
    minutes: float
    seed: int
    output: Path
    say: Callable[[str], None]
    progress: Callable[[float, str], None]
    """Takes the share done, and a few words on how it is going."""
    references: Sequence[PlanExample] = ()
    """The environment's own plans for its training tasks."""
    fixes: Sequence[PlanExample] = ()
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
    def lessons(self) -> list[PlanExample]:
        """The plans to imitate: the logs' own, and the environment's too if those are few."""
        return [*self.examples, *(self.references if len(self.examples) < _ENOUGH else ())]


class Trained(NamedTuple):
    method: str
    settings: dict[str, Any]
    runs: list[str]
    """The runs that it really saw."""
    revision: str | None
    style: PromptFormat | None = None
    """If it is not the job's."""
    practised: Sequence[tuple[str, str]] = ()
    """Requests beyond the examples that it has learned, with their plans."""


Trainer = Callable[[Job], Trained]
_T = TypeVar("_T", bound=Trainer)


@dataclass(frozen=True, kw_only=True)
class Requirements:
    """A decorator with which a trainer says what data it needs. Without one, the defaults hold.

    Args:
        reads_transcripts: Whether it can learn from `Job.conversations`, and not only from plans.
        scored_runs: When it needs runs that are scored as right. "to start" means only when it
            has no parent adapter to go on from.
        reference_plans: When it may be given the environment's reference plans.
        chooses_prompt: Whether it can teach a parent adapter another prompt format.
    """

    reads_transcripts: bool = False
    scored_runs: Literal["always", "to start", "never"] = "always"
    reference_plans: Literal["always", "to start"] = "always"
    chooses_prompt: bool = False

    def __call__(self, trainer: _T) -> _T:
        vars(trainer)["requirements"] = self
        return trainer

    @staticmethod
    def of(trainer: Trainer) -> "Requirements":
        """Return what a trainer has declared."""
        declared = getattr(trainer, "requirements", None)
        return declared if isinstance(declared, Requirements) else Requirements()

"""The input (`Job`), output (`Trained`) and data requirements of a training method."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from bdi_adapters.prompt_format import PromptFormat
from bdi_plugin import Catalog, Run
from bdi_plugin.extend import Conversation, TranscriptFormat
from bdi_training.data.examples import PlanExample
from bdi_training.environments.types import Environment

NO_EXAMPLES = (
    'log runs with BDIMiddleware(mode="observe") or `bdi import`, then score the right ones '
    "with `bdi feedback`"
)
_ENOUGH_EXAMPLES = 20


@dataclass(frozen=True, kw_only=True)
class Job:
    """The data and options that a trainer is given. None of its examples is held out for the gate.

    The trainer must save a PEFT adapter in `output` within `minutes`.
    """

    base: str
    revision: str | None
    parent: Path | None
    """The folder of the adapter to continue training, or None to start a new one."""
    examples: Sequence[PlanExample]
    """The plans of logged successes."""
    style: PromptFormat
    """The prompt format of an adapter that writes whole plans."""
    environment: Environment | None
    minutes: float
    seed: int
    output: Path
    say: Callable[[str], None]
    """Shows a message to the user."""
    progress: Callable[[float, str], None]
    """Reports progress. It takes the fraction done and a short status text."""
    references: Sequence[PlanExample] = ()
    """The environment's reference plans for its training tasks."""
    fixes: Sequence[PlanExample] = ()
    """Logged failures, each with the right plan."""
    traffic: Sequence[Run] = ()
    """Logged runs, scored or not."""
    learned: Collection[str] = ()
    """The ids of the runs that the parent adapter and its ancestors were trained on."""
    reserved: Collection[str] = ()
    """The normalised requests of the dev and test tasks, which must not be trained on."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    curves: Callable[[str, int, Mapping[str, float]], None] = lambda *_: None
    """Records training metrics. It takes the method's name, the step number and the metrics."""
    checkpoints: Path | None = None
    """The checkpoint folder. Running the same command after a kill gives the same folder."""
    tensorboard: Path | None = None
    wandb: bool = False
    vllm: Sequence[str] = ()
    """The URLs of vLLM servers to sample on, in place of the local decoder."""
    stop_when_solved: bool = False
    """Whether to stop as soon as the policy solves every validation task."""
    transcript: TranscriptFormat | None = None
    """The transcript format, if the adapter reads one. `conversations` is then the only data."""
    conversations: Sequence[Conversation] = ()
    unjudged: Sequence[Conversation] = ()
    """With a `transcript`, the conversations that have a turn whose right calls are unknown."""
    catalog: Catalog = field(default_factory=Catalog)
    """With a `transcript`, the tools of the conversations."""

    @property
    def lessons(self) -> list[PlanExample]:
        """The supervised data: `examples`, plus `references` if there are under 20 examples."""
        return [*self.examples, *(self.references if len(self.examples) < _ENOUGH_EXAMPLES else ())]


def right_runs(job: Job) -> list[str]:
    """Return the ids of the logged runs whose calls a job shows."""
    runs = {run for one in job.conversations for run in one.taught.values()}
    return sorted(runs | {example.run_id for example in job.examples})


class Trained(NamedTuple):
    """A trainer's result, from which the adapter's manifest is written."""

    method: str
    settings: dict[str, Any]
    runs: list[str]
    """The ids of the logged runs that the adapter was actually trained on."""
    revision: str | None
    style: PromptFormat | None = None
    """The adapter's prompt format, if it differs from `Job.style`."""
    practised: Sequence[tuple[str, str]] = ()
    """The (request, plan text) pairs that the adapter learned beyond `Job.examples`."""
    transcript: TranscriptFormat | None = None
    """The adapter's transcript format, if it differs from `Job.transcript`."""


Trainer = Callable[[Job], Trained]
_T = TypeVar("_T", bound=Trainer)


@dataclass(frozen=True, kw_only=True)
class Requirements:
    """A decorator with which a trainer says what data it needs. Without one, the defaults hold.

    Args:
        reads_transcripts: Whether it can learn from `Job.conversations`, and not only from plans.
        scored_runs: When it needs runs that are scored as right. "to start" means only when it
            has no parent adapter to continue from.
        reference_plans: When it may be given the environment's reference plans.
        chooses_prompt: Whether it can teach a parent adapter another prompt format.
        prefers_plans: Whether it gets transcripts only if the user or the parent adapter asks.
        plan_settings: Its settings that exist only for whole plans, and so choose that format.
    """

    reads_transcripts: bool = False
    scored_runs: Literal["always", "to start", "never"] = "always"
    reference_plans: Literal["always", "to start"] = "always"
    chooses_prompt: bool = False
    prefers_plans: bool = False
    plan_settings: tuple[str, ...] = ()

    def __call__(self, trainer: _T) -> _T:
        vars(trainer)["requirements"] = self
        return trainer

    @staticmethod
    def of(trainer: Trainer) -> "Requirements":
        """Look up the requirements of a trainer.

        Args:
            trainer: A training function, decorated or not.

        Returns:
            The requirements that it declares, or the defaults.
        """
        declared = getattr(trainer, "requirements", None)
        return declared if isinstance(declared, Requirements) else Requirements()

"""The base classes of a training method and of its settings."""

import random
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from bdi_plugin.extend import BDIError, suggest
from bdi_training.job import Job
from bdi_training.optim.policy import LoraPolicy
from bdi_training.optim.ranks import Ranks
from bdi_training.optim.samples import TrainingBatch
from bdi_training.optim.update import Objective

# The optimizer's settings, for which each family of methods has its own defaults.
LearningRate = Annotated[float, Field(gt=0, description="Muon's peak learning rate.")]
Momentum = Annotated[float, Field(ge=0, lt=1, description="Muon's momentum.")]
WarmupSteps = Annotated[int, Field(ge=1, description="Steps of learning-rate warm-up.")]
_DECAY = "The final share of training, over which the learning rate decays."
DecayShare = Annotated[float, Field(gt=0, le=1, description=_DECAY)]


class MethodSettings(BaseModel):
    """The hyperparameters of every method. `--set NAME=VALUE` overrides any of them."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    rank: int = Field(16, ge=1, le=512, description="The LoRA rank of a new adapter.")
    learning_rate: LearningRate = 3e-3
    momentum: Momentum = 0.8
    warmup_steps: WarmupSteps = 6
    decay_share: DecayShare = 0.7
    steps: int | None = Field(None, ge=1, description="A limit on steps, as well as on time.")
    checkpoint_seconds: float = Field(30, ge=0, description="Seconds between checkpoints.")

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Validate the given settings, and raise `BDIError` for an unknown name or a bad value."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            fault = error.errors()[0]
            name = ".".join(map(str, fault["loc"]))
            if fault["type"] == "extra_forbidden":
                raise BDIError(f"no setting `{name}`{suggest(name, cls.model_fields)}") from None
            raise BDIError(f"the setting `{name}`: {fault['msg']}") from None


S = TypeVar("S", bound=MethodSettings)


class Method(ABC, Generic[S]):
    """A training method, which supplies each step's samples and objective to the training loop.

    A subclass gathers its data in the constructor, so that a lack of data raises an error before
    any model is loaded.
    """

    name: ClassVar[str]

    def __init__(self, job: Job, settings: S) -> None:
        self.job, self.settings, self.style = job, settings, job.style
        self.ranks = Ranks()
        self.steps = settings.steps
        self.state: dict[str, Any] = {}
        """The method's state that is saved in checkpoints: plain data and tensors only."""

    def prepare(self) -> None:
        """Do any work that needs a separate model. It is called before the policy is loaded."""
        return

    def begin(self, policy: LoraPolicy) -> None:
        """Receive the policy, after its weights and `state` are restored from any checkpoint."""
        self.policy = policy

    @abstractmethod
    def draw(self, step: int, done: float, rng: random.Random) -> TrainingBatch:
        """Draw this rank's samples for one step.

        Args:
            step: The number of steps taken so far.
            done: The fraction of training that is done.
            rng: A generator seeded for this step and rank.

        Returns:
            The weighted samples, with their metrics.
        """

    def objective(self, step: int) -> Objective:
        """Return the loss options for this step."""
        return Objective(in_lanes=True)

    def rate_factor(self, figures: Mapping[str, float]) -> float:
        """Return the factor on this step's learning rate. All ranks get the same metrics."""
        return 1.0

    @property
    def can_pause(self) -> bool:
        """Whether `state` holds all that the method would need to resume from here."""
        return True

    def after_step(self, figures: Mapping[str, float]) -> str | None:
        """Return a reason to stop, or None. All ranks get the same metrics, and must agree."""
        return None

    def check(self) -> list[bool]:
        """Return whether each of this rank's validation tasks is solved, or [] if it has none."""
        return []

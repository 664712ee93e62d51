"""What a training method is: its settings, and a way to draw each step's samples."""

import random
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Generic, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from bdi_plugin.extend import BDIError, suggest
from bdi_training.job import Job
from bdi_training.optim.policy import LoraPolicy
from bdi_training.optim.ranks import Ranks
from bdi_training.optim.samples import TrainingBatch
from bdi_training.optim.update import Objective


class Settings(BaseModel):
    """`--set NAME=VALUE` changes any of them."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    rank: int = Field(16, ge=1, le=512, description="Of a new adapter.")
    learning_rate: float = Field(3e-3, gt=0, description="Muon's, at its peak.")
    momentum: float = Field(0.8, ge=0, lt=1, description="Muon's.")
    warmup_steps: int = Field(6, ge=1, description="Until the peak rate.")
    decay_share: float = Field(0.7, gt=0, le=1, description="The last part, in which it falls.")
    steps: int | None = Field(None, ge=1, description="The most steps, beside the time.")
    checkpoint_seconds: float = Field(30, ge=0, description="Between checkpoints.")

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            fault = error.errors()[0]
            name = ".".join(map(str, fault["loc"]))
            if fault["type"] == "extra_forbidden":
                raise BDIError(f"no setting `{name}`{suggest(name, cls.model_fields)}") from None
            raise BDIError(f"the setting `{name}`: {fault['msg']}") from None


S = TypeVar("S", bound=Settings)


class Method(ABC, Generic[S]):
    """The constructor gathers the data, and fails before any model is loaded if there is none."""

    name: ClassVar[str]
    bfloat16: ClassVar[bool] = False
    """Whether it may compute in bfloat16 on a CPU. One that compares logprobs may not."""

    def __init__(self, job: Job, settings: S) -> None:
        self.job, self.settings, self.style = job, settings, job.style
        self.ranks = Ranks()
        self.steps = settings.steps
        self.state: dict[str, Any] = {}
        """What a checkpoint keeps: plain data and tensors."""

    def prepare(self) -> None:
        """Work that needs a model of its own, and so comes before the policy is loaded."""
        return

    def begin(self, policy: LoraPolicy) -> None:
        """Called once `state` and the policy's weights are those of any checkpoint."""
        self.policy = policy

    @abstractmethod
    def draw(self, step: int, done: float, rng: random.Random) -> TrainingBatch:
        """This rank's samples. `done` is the share of the training that is over."""

    def objective(self, step: int) -> Objective:
        return Objective()

    def after_step(self, figures: Mapping[str, float]) -> str | None:
        """A reason to stop. Every rank is given the same figures, and must say the same."""
        return None

    def check(self) -> list[bool]:
        """This rank's successes on tasks that are not practised, if it can tell."""
        return []

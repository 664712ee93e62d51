"""The tasks that a planner is measured on: an environment's, or else held-out logged runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from langchain_core.language_models import BaseChatModel

from bdi_plugin import Catalog
from bdi_plugin.errors import BDIError
from bdi_plugin.plans.plan import CONTROL
from bdi_training.dataset import Example, same_request
from bdi_training.environments.types import Environment, Task
from bdi_training.evaluation import Trial, against_logs, in_environment

_MOST_RESERVED = 100_000


@dataclass(frozen=True)
class HeldOut:
    environment: Environment | None
    tasks: Sequence[Task] = ()
    examples: Sequence[Example] = ()
    known: Catalog | None = None

    @classmethod
    def of_environment(cls, environment: Environment, split: str, most: int) -> "HeldOut":
        if not (tasks := list(islice(environment.tasks(split), most))):
            raise BDIError(f'the environment has no "{split}" tasks')
        return cls(environment, tasks)

    @classmethod
    def of_logs(
        cls, held: Sequence[Example], everything: Sequence[Example], most: int
    ) -> "HeldOut":
        if not held:
            raise BDIError(
                f"{len(everything)} usable runs are too few to hold a tenth out for the gate; "
                "log and score at least 50, or give --env"
            )
        names = dict.fromkeys(
            s.tool for e in everything for s in e.plan.steps if s.tool not in CONTROL
        )
        unchecked: list[Any] = [{"name": name, "parameters": {"type": "object"}} for name in names]
        return cls(None, (), held[-most:], Catalog(unchecked))

    def __len__(self) -> int:
        return len(self.tasks) + len(self.examples)

    def trials(self, planner: BaseChatModel) -> Iterator[Trial]:
        if self.environment is not None:
            return in_environment(planner, self.environment, self.tasks)
        return against_logs(planner, self.examples, self.known or Catalog())


def reserved_requests(environment: Environment | None) -> set[str]:
    """The requests that must never be trained on, even if they turn up in the logs."""
    splits = [environment.tasks(split) for split in ("dev", "test")] if environment else []
    return {
        same_request(task.request) for tasks in splits for task in islice(tasks, _MOST_RESERVED)
    }

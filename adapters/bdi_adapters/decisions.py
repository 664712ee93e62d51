"""The autopilot's decisions, kept in the registry as a journal that is only appended to."""

import json
import time
from collections.abc import Collection, Iterator
from typing import Any, Literal

from pydantic import BaseModel, Field

from bdi_adapters.manifest import RolloutState
from bdi_adapters.registry import NUMBERED, Registry
from bdi_plugin.extend import BDIError

Action = Literal[
    "train",
    "fail",
    "stop",
    "refuse",
    "promote",
    "canary",
    "withdraw",
    "roll back",
    "check",
    "watch",
]


class Claim(BaseModel):
    """An autopilot's right to run one training. Another may take it over once it has expired."""

    training: str
    holder: str
    """The id of the home in which the autopilot runs."""
    until: float


class Decision(BaseModel):
    """One entry of the journal. Fields may be added with a default, and never removed."""

    number: int = 0
    created: float = Field(default_factory=time.time)
    action: Action
    version: str | None = None
    reason: str
    figures: dict[str, Any] = Field(default_factory=dict)
    claim: Claim | None = None
    rollout: RolloutState | None = None
    """The state that the rollout is to take, if it is still at the number before this state's."""

    def __str__(self) -> str:
        return f"{' '.join(filter(None, [self.action, self.version]))}: {self.reason}"


class Journal:
    """Reads and appends decisions. Of two writers that follow the same decision, one succeeds."""

    def __init__(self, registry: Registry) -> None:
        self._storage, self._location = registry.storage, registry.location
        self._read: dict[str, Decision] = {}

    def newest_first(self) -> Iterator[Decision]:
        names = filter(NUMBERED.fullmatch, self._storage.names("autopilot"))
        for name in sorted(names, reverse=True):
            if name not in self._read:
                try:
                    text = self._storage.read(f"autopilot/{name}")
                    self._read[name] = Decision.model_validate_json(text)
                except ValueError as error:
                    raise BDIError(
                        f"{self._location}/autopilot/{name} is damaged, or from a newer release"
                    ) from error
            yield self._read[name]

    def append(self, decision: Decision, after: Decision | None) -> Decision | None:
        """Write the decision that follows `after`, or return None if another writer has."""
        numbered = decision.model_copy(update={"number": after.number + 1 if after else 1})
        try:
            text = numbered.model_dump_json(indent=1)
            self._storage.create(f"autopilot/{numbered.number:08}.json", text.encode())
        except FileExistsError:
            return None
        return numbered

    def keep_lessons(self, training: str, run_ids: Collection[str]) -> None:
        """Note the runs that a training could use, so that later ones can be told to be new."""
        self._storage.create(f"autopilot/lessons/{training}.json", json.dumps([*run_ids]).encode())

    def lessons(self, training: str) -> set[str]:
        return set(json.loads(self._storage.read(f"autopilot/lessons/{training}.json")))

"""HTDAG as an environment."""

from typing import Literal

from typing_extensions import TypedDict

from bdi_plugin import Plan, Run
from bdi_training.environments.htdag import parts
from bdi_training.environments.htdag.parts import PARTS
from bdi_training.environments.htdag.requests import generate
from bdi_training.environments.types import Task

_HUNDREDS = {"train": 8, "dev": 1, "test": 1}
_SERVICES = {part.service for part in PARTS.values()}


class Htdag:
    def tasks(self, split: str) -> list[Task]:
        if split not in _HUNDREDS:
            raise ValueError(f"HTDAG has no split {split!r}; it has {', '.join(_HUNDREDS)}")
        return generate(split, _HUNDREDS[split])

    def start(self, task: Task) -> "Sandbox":
        return Sandbox(task)


class Service(TypedDict):
    url: str


class Sandbox:
    """An HTDAG episode: an empty project, which must end with the parts named in `task.data`."""

    def __init__(self, task: Task) -> None:
        self.wanted: tuple[str, ...] = task.data
        self.services: dict[str, str] = {}
        self.files: dict[str, str] = {}
        self.passed: set[str] = set()
        self.tools = [self.api_call, self.file_write, self.test_run]

    def api_call(self, service: str) -> Service:
        """Provision a service."""
        if service not in _SERVICES:
            raise ValueError(f"there is no service {service}")
        return {"url": self.services.setdefault(service, f"https://{service}.example")}

    def file_write(self, path: str, content: str) -> None:
        """Write a file of the project. One that uses a service must hold its URL."""
        self.files[path] = content
        self.passed -= {name for name, part in PARTS.items() if part.path == path}

    def test_run(self, suite: str) -> Literal["passed"]:
        """Run a part's tests. They fail unless it, and all that it needs, is in place."""
        if (part := PARTS.get(suite)) is None:
            raise ValueError(f"there is no suite {suite}")
        if not self.files.get(part.path):
            raise ValueError(f"{part.path} is missing")
        if part.service and self.services.get(part.service, "\0") not in self.files[part.path]:
            raise ValueError(f"{part.path} lacks the URL of {part.service}")
        for need in (need for need in part.needs if need not in self.passed):
            raise ValueError(f"{suite} needs {need}")
        self.passed.add(suite)
        return "passed"

    def decompose(self, goal: str) -> Plan:
        return parts.decompose(goal)

    def score(self, run: Run) -> float:
        """Score 1 if exactly the wanted parts exist and pass. Partial delivery earns under 0.5."""
        if not self.wanted:
            return float("?" in run.answer and not self.files and not self.services)
        delivered = len((self.passed - _passed_by_race(run)) & set(self.wanted))
        asked = [PARTS[name] for name in self.wanted]
        stray = len(self.files.keys() - {part.path for part in asked})
        stray += len(self.services.keys() - {part.service for part in asked})
        share = delivered / (len(self.wanted) + stray)
        return share if share == 1 else share / 2

    def unneeded_steps(self, run: Run) -> int:
        return max(len(run.steps) - sum(2 + bool(PARTS[name].service) for name in self.wanted), 0)


def _passed_by_race(run: Run) -> set[str]:
    """Return the suites that passed although the plan did not order them after their needs."""
    if run.plan is None or not run.planned_by:
        return set()
    graph = run.plan.graph
    places = {
        call.args["suite"]: graph.position[call.step]
        for call in run.steps
        if call.tool == "test_run" and call.succeeded and call.step in graph.position
    }
    return {
        suite
        for suite, at in places.items()
        for need in PARTS[suite].needs
        if need in places and not graph.ancestors[at] >> places[need] & 1
    }

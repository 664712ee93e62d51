"""The tasks that a planner is measured on: an environment's, or else held-out logged runs."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from bdi_adapters.registry import Registry
from bdi_adapters.voting import is_grounded
from bdi_plugin import Catalog, Library, Run, Store
from bdi_plugin.extend import (
    BDIError,
    Conversation,
    Logs,
    newest_runs,
    read_logs,
    split_conversations,
)
from bdi_training.data.dataset import Dataset, collect
from bdi_training.data.examples import PlanExample
from bdi_training.data.splits import same_request
from bdi_training.environments.replay import open_tools
from bdi_training.environments.types import Environment, Task
from bdi_training.evaluation.replay import ReplayAgent
from bdi_training.evaluation.trials import AT_ONCE, Trial, against_logs, in_environment, trial_of
from bdi_training.job import NO_EXAMPLES
from bdi_training.reporter import ProgressReporter

_MOST_RESERVED = 100_000
_LEAST_SCORED, _MOST_TASKS = 5, 200


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which runs and tasks to use."""

    environment: Environment | None = None
    namespace: str | None = None
    all_namespaces: bool = False
    unscored: bool = False
    gate_tasks: int | None = None
    """The limit on held-out tasks or conversations. Default: 200 tasks, or all conversations."""
    unseen_by: str | None = None
    """The adapter whose training runs are never held out. Default: the live one."""
    trained_on: frozenset[str] = frozenset()
    """The ids of further runs that are never held out."""


@dataclass(frozen=True)
class HeldOut:
    """An evaluation set: an environment's tasks, logged plans, or conversations to replay."""

    environment: Environment | None
    tasks: Sequence[Task] = ()
    examples: Sequence[PlanExample] = ()
    known: Catalog | None = None
    conversations: Sequence[Conversation] = ()

    @classmethod
    def of_environment(cls, environment: Environment, split: str, most: int | None) -> "HeldOut":
        if not (tasks := list(islice(environment.tasks(split), most or _MOST_TASKS))):
            raise BDIError(f'the environment has no "{split}" tasks')
        return cls(environment, tasks)

    @classmethod
    def of_runs(cls, runs: list[Run], chosen: Selection) -> "HeldOut":
        logs = read_logs(runs, unscored=chosen.unscored, mixed=True)
        return cls(None, known=logs.catalog, conversations=logs.conversations[: chosen.gate_tasks])

    def __len__(self) -> int:
        turns = sum(len(one.taught) for one in self.conversations)
        return len(self.tasks) + len(self.examples) + turns

    def trials(
        self,
        planner: Any,
        library: Library | None = None,
        at_once: int = AT_ONCE,
        deadline: float = math.inf,
    ) -> Iterator[Trial]:
        """Yield the planner's trial of each task, until `deadline`, a `time.monotonic()` value.

        A planner that never replies is an error, and not a score of 0.
        """
        silences, known = [], self.known or Catalog()
        if self.conversations:
            agent = ReplayAgent(planner, known, self.conversations)
            replayed = agent.replay(self.conversations, at_once, deadline)
            made: Iterator[Trial] = (trial_of(turn) for turns in replayed for turn in turns)
        elif self.environment is not None:
            made = in_environment(planner, self.environment, self.tasks, library, at_once)
        else:
            made = against_logs(planner, self.examples, known, library, at_once)
        for number, trial in enumerate(made):
            silences.append(trial.silence)
            yield trial._replace(task=trial.task or str(number))
            if time.monotonic() > deadline and not self.conversations:
                break
        if silences and all(silences):
            raise BDIError(f"the planner replied to no task: {silences[0]}")


def from_store(
    chosen: Selection,
    store: Store,
    registry: Registry,
    reporter: ProgressReporter,
    *,
    replayed: bool,
) -> HeldOut:
    """Return the gate's held-out set: conversations if `replayed`, or else logged plans."""
    if not replayed:
        return divide(chosen, store, registry, reporter)[1]
    runs = newest_runs(store, chosen.namespace)
    logs = read_logs(*runs, unscored=chosen.unscored, mixed=chosen.all_namespaces)
    reporter.say(logs.describe())
    held = divide_conversations(chosen, logs, learned_by(registry, chosen.unseen_by))[1]
    return HeldOut(None, known=logs.catalog, conversations=held)


def divide_conversations(
    chosen: Selection, logs: Logs, learned: set[str]
) -> tuple[list[Conversation], list[Conversation]]:
    """Split conversations into training and held-out. No held-out one has a `learned` run."""
    if not logs.conversations:
        raise _no_examples(chosen)
    training, held = split_conversations(logs.conversations)
    learned = learned | chosen.trained_on
    held = [one for one in held if one.taught and learned.isdisjoint(one.run_ids)]
    if not held or not training:
        raise BDIError(
            f"{len(logs.conversations)} usable conversations are too few to hold some out for the "
            "gate; log and score at least 50, or give --env and train whole plans"
        )
    return training, held[: chosen.gate_tasks]


def learned_by(registry: Registry, version: str | None = None) -> set[str]:
    """Return the ids of the runs that a version (by default, the live one) or a parent learned."""
    lineage = registry.lineage(version or registry.live())
    return {run for manifest in lineage for run in manifest.runs}


def reserved_requests(environment: Environment | None) -> set[str]:
    """Return the normalised requests of the dev and test tasks, which must not be trained on."""
    splits = [environment.tasks(split) for split in ("dev", "test")] if environment else []
    return {same_request(task.request) for some in splits for task in islice(some, _MOST_RESERVED)}


def divide(
    chosen: Selection,
    store: Store,
    registry: Registry,
    reporter: ProgressReporter,
    *,
    unlabelled: bool = False,
) -> tuple[Dataset, HeldOut, set[str]]:
    """Return the training data, the gate's tasks, and the requests of all dev and test tasks.

    `unlabelled` is for methods that can do without a run that is scored as right.
    """
    environment, mixed = chosen.environment, chosen.all_namespaces
    reserved = reserved_requests(environment)
    runs, _ = newest_runs(store, chosen.namespace)
    whole = collect(runs, reserved=reserved, unscored=chosen.unscored, mixed=mixed)
    reporter.say(whole.describe())
    if environment is not None:
        return whole, HeldOut.of_environment(environment, "dev", chosen.gate_tasks), reserved
    if not whole.examples and not (unlabelled and whole.traffic):
        raise _no_examples(chosen)
    unseen = whole.held - learned_by(registry, chosen.unseen_by) - chosen.trained_on
    dataset = replace(
        whole,
        examples=[example for example in whole.examples if example.run_id not in whole.held],
        fixes=[fix for fix in whole.fixes if fix.run_id not in whole.held],
        traffic=[run for run in whole.traffic if run.id not in whole.held],
        held_runs=[run for run in whole.held_runs if run.id in unseen],
    )

    def fresh(examples: Sequence[PlanExample]) -> list[PlanExample]:
        return [e for e in examples if e.run_id in unseen and not e.goal]

    if len(held := fresh(whole.examples)) < _LEAST_SCORED and unlabelled:
        runs_by_id = {run.id: run for run in whole.traffic}
        # An ungrounded plan is likely to be the very mistake that training is meant to mend.
        plausible = [
            e
            for e in fresh(collect(whole.traffic, unscored=True, mixed=True).examples)
            if e in held or is_grounded(e.plan, runs_by_id[e.run_id], e.catalog, None)
        ]
        if len(plausible) > len(held):
            held = plausible
            reporter.say("Few held-out runs are scored, so the gate also goes by unscored ones.")
    if not held or not (dataset.traffic if unlabelled else dataset.examples):
        raise BDIError(
            f"{len(whole.examples)} usable runs are too few to hold a tenth out for the gate; "
            "log and score at least 50, or give --env"
        )
    known = Catalog(open_tools(s.tool for e in (*whole.examples, *held) for s in e.plan.steps))
    return dataset, HeldOut(None, (), held[-(chosen.gate_tasks or _MOST_TASKS) :], known), reserved


def _no_examples(chosen: Selection) -> BDIError:
    purpose = "calibrate" if chosen.unseen_by else "train"
    return BDIError(f"there is nothing to {purpose} on; {NO_EXAMPLES}")

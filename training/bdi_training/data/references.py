"""Examples from the reference plans of an environment's training tasks."""

import time
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from bdi_adapters.grammar import in_schema_order
from bdi_plugin import Catalog, Limits, Plan
from bdi_plugin.extend import SUBGOAL, read_request
from bdi_training.data.examples import PlanExample
from bdi_training.data.splits import same_request
from bdi_training.environments.episodes import interface, task_messages
from bdi_training.environments.types import Environment, Episode

_MOST_TASKS, _MOST_SECONDS = 5_000, 30


def references(environment: Environment, reserved: Collection[str] = ()) -> list[PlanExample]:
    """Make examples from the reference plans of the training tasks that are not `reserved`.

    If an episode has `decompose(goal)`, each subgoal's plan is an example too.
    """
    catalogs: dict[Any, Catalog] = {}
    found: list[PlanExample] = []
    deadline = time.monotonic() + _MOST_SECONDS  # Starting an episode may be slow.
    for task in islice(environment.tasks("train"), _MOST_TASKS):
        if time.monotonic() > deadline:
            break
        if task.reference is None or same_request(task.request) in reserved:
            continue
        episode, said = environment.start(task), read_request(task_messages(task))
        if (key := interface(episode)) not in catalogs:
            catalogs[key] = Catalog(episode.tools)
        chat = [*(m.model_dump() for m in said.history), {"role": "user", "content": said.request}]
        bare = PlanExample(
            "", chat, said.instructions, catalogs[key], Plan(), category=task.category
        )
        found += _turns(bare, Plan.parse(task.reference), episode, Limits().depth)
    return found


def _turns(turn: PlanExample, plan: Plan, episode: Episode, depth: int) -> Iterator[PlanExample]:
    plan = in_schema_order(plan.renumbered(plan.graph.order), turn.catalog)
    yield replace(turn, plan=plan)
    if depth > 1 and (decompose := getattr(episode, "decompose", None)):
        for goal in (step.args["goal"] for step in plan.steps if step.tool == SUBGOAL):
            part = Plan.parse(decompose(goal))
            yield from _turns(replace(turn, goal=goal), part, episode, depth - 1)

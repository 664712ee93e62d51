"""Measures a planner on tasks, through the agent's own planning loop."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from bdi_plugin import Catalog, Library, Limits, Run
from bdi_plugin.extend import ASK, PlanShape
from bdi_training.data.examples import PlanExample
from bdi_training.environments.categories import category_by_shape
from bdi_training.environments.episodes import run_episodes
from bdi_training.environments.runner import EpisodeRunner, same_calls, score_of
from bdi_training.environments.types import Environment, Episode, Task
from bdi_training.evaluation.replay import ReplayedTurn

AT_ONCE = 64
# A planner is judged by its first attempt.
_ONE_SHOT = Limits(retries=0, replans=0)


class Trial(NamedTuple):
    """The result of one planner's attempt at one task."""

    category: str
    success: bool
    request: str = ""
    output: str = ""
    confidence: float = 0.0
    shape: PlanShape = PlanShape()
    cycle: bool = False
    """Whether the planner wrote a dependency cycle, even if a repair then removed it."""
    model_calls: int = 0
    tokens: int = 0
    silence: str | None = None
    """Why the planner made no reply, if it made none."""
    needs_call: bool = True
    """False for a logged turn that called no tool, which any planner solves by doing nothing."""
    task: str = ""
    """The task's id, which pairs the trials of different planners."""
    replayed: ReplayedTurn | None = None


def _trial(category: str, success: bool, run: Run) -> Trial:
    first = next((turn for turn in run.turns if turn.kind != "host"), None)
    return Trial(
        category,
        success,
        run.request,
        first.output if first else "",
        first.confidence or 0 if first else 0,
        run.shape,
        any(problem.code == "cycle" for turn in run.turns for problem in turn.problems),
        run.model_calls,
        run.tokens,
        None if first else run.error,
    )


def trial_of(turn: ReplayedTurn) -> Trial:
    category = "calls" if turn.logged else "no calls"
    trial = _trial(category, turn.matches, turn.run)
    return trial._replace(needs_call=bool(turn.logged), task=turn.run_id, replayed=turn)


def succeeded(episode: Episode, run: Run) -> bool:
    return score_of(episode, run) >= 1


def in_environment(
    planner: Any,
    environment: Environment,
    tasks: Sequence[Task],
    library: Library | None = None,
    at_once: int = AT_ONCE,
) -> Iterator[Trial]:
    """Run each plan in a fresh episode, which judges it."""
    runner = EpisodeRunner(planner, _ONE_SHOT, library=library)

    def act(task: Task, episode: Episode) -> Trial:
        run = runner.act(task, episode)
        return _trial(task.category, succeeded(episode, run), run)

    return run_episodes(environment, tasks, act, at_once)


def against_logs(
    planner: Any,
    examples: Sequence[PlanExample],
    known: Catalog,
    library: Library | None = None,
    at_once: int = AT_ONCE,
) -> Iterator[Trial]:
    """Compare each plan with the one that was logged. No tool is called.

    `known` stands in for the catalog of runs that were imported without one.
    """
    runner = EpisodeRunner(planner, _ONE_SHOT, library=library)

    def attempt(example: PlanExample) -> Trial:
        system = [{"role": "system", "content": example.instructions}] * bool(example.instructions)
        task = Task(example.request, [*system, *example.said[:-1]])
        run = runner.plan(task, example.catalog or known)
        success = run.plan is not None and same_calls(run.plan, example.plan)
        needs_call = any(step.tool != ASK for step in example.plan.steps)
        return _trial(category_by_shape(example.plan), success, run)._replace(needs_call=needs_call)

    with ThreadPoolExecutor(at_once) as pool:
        yield from pool.map(attempt, examples)

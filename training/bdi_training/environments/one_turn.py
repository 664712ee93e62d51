"""Scores plans that were written elsewhere, such as by a trainer with a sampler of its own."""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda

from bdi_adapters.prompt_format import Chat, PromptFormat
from bdi_plugin import Limits
from bdi_plugin.extend import read_request, tool_outline
from bdi_training.environments.episodes import run_episodes, task_messages
from bdi_training.environments.runner import EpisodeRunner, NoRepairs, score_of
from bdi_training.environments.types import Environment, Episode, Task

_AT_ONCE = 16
_UNREAD: ContextVar[list[str]] = ContextVar("bdi_unread_plan")


class OneTurn:
    """An environment in which the planner has one turn, so a plan cannot have a subgoal."""

    def __init__(self, environment: Environment) -> None:
        self.environment, limits = environment, Limits(retries=0, replans=0)
        self._runner = EpisodeRunner(RunnableLambda(_reply), limits, plugins=[NoRepairs()])

    def prompt(self, task: Task, style: PromptFormat) -> Chat:
        said, parts = read_request(task_messages(task)), dict[str, Any]()
        if style.tools == "listed":
            parts = tool_outline(self._runner.catalog(self.environment.start(task)))
        chat = [*(m.model_dump() for m in said.history), {"role": "user", "content": said.request}]
        return style.prompt({**parts, "instructions": said.instructions}, chat)

    def scores(self, attempts: Sequence[tuple[Task, str]]) -> list[float]:
        """Verify each plan, run it in a new episode of its task, and return the scores."""
        tasks = [replace(task) for task, _ in attempts]
        texts = {id(task): text for task, (_, text) in zip(tasks, attempts, strict=True)}

        def act(task: Task, episode: Episode) -> float:
            _UNREAD.set([texts[id(task)]])
            run = self._runner.act(task, episode)
            return 0.0 if any(turn.edits for turn in run.turns) else score_of(episode, run)

        return list(run_episodes(self.environment, tasks, act, _AT_ONCE))


def _reply(_: Any) -> AIMessage:
    if not (unread := _UNREAD.get()):
        raise LookupError("the planner has only one turn")
    return AIMessage(unread.pop())

"""The demo: measure an untrained planner, log runs, train an adapter, and measure again."""

import os
import shutil
import textwrap
import time
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from bdi_plugin.extend import BDIError, draw_plan
from bdi_training.environments.loading import load_environment
from bdi_training.environments.types import Episode, Task
from bdi_training.reporter import ProgressReporter, configure_process

if TYPE_CHECKING:
    from bdi_plugin import Run

_ENVIRONMENT = "support-desk"
_MARKER = "made-by-bdi-demo"
_BASELINE_TASKS = 12
_MAX_TOKENS = 160


class _Outcome(NamedTuple):
    run: "Run"
    success: bool


class Demo:
    def __init__(
        self, base: str, teacher: str | None, home: str | None, prompt_format: str, *, stderr: bool
    ) -> None:
        self.began = time.monotonic()
        self.base, self.teacher, self.reporter = base, teacher, ProgressReporter(stderr=stderr)
        self.home = _fresh_home(home)
        self.conversing = prompt_format == "transcript"
        self.name = f"{_ENVIRONMENT}-conversations" if self.conversing else _ENVIRONMENT
        self.environment = load_environment(self.name)

    def run(self, *, runs: int, minutes: float, tasks: int) -> dict[str, Any]:
        say = self.reporter.say
        test = self._tasks("test", tasks)
        sample = max(test[:10], key=lambda task: task.category == "fork-join")
        self.episode = self.environment.start(sample)
        say(f"A {_ENVIRONMENT} with {len(self.episode.tools)} tools. A request, and its plan:")
        say(f"\n  {sample.request}\n\n{draw_plan(sample.reference)}" if sample.reference else "")
        self._start()

        self._heading(f"1. A create_agent agent, planned by {self.base}, untrained")
        before = self._measure("unseen requests", test[:_BASELINE_TASKS])
        self._show_refusal(before, sample)

        source = self.teacher or "the environment's reference solver, a script and not a model"
        self._heading(f"2. Logging {runs} runs in observe mode, from {source}")
        self._observe(self._tasks("train", runs))

        self._heading(f"3. Training for {minutes:g} minutes, then the gate")
        gate = self._train(minutes, min(tasks, 32))

        self._heading("4. The same agent, which was never restarted")
        after = self._measure("unseen requests", test)
        rephrased = self._measure("unseen phrasings", self._tasks("unseen", max(tasks * 2 // 5, 1)))
        if self.conversing:
            self._converse(test)
        else:
            self._show_plan(after)

        seconds = time.monotonic() - self.began
        self._heading(f"Done in {seconds / 60:.1f} minutes. To try next:")
        for command in (
            f"show {after[0].run.id}",
            "ui",
            "adapters list",
            f"eval --env {self.name}",
        ):
            say(f"  bdi {command} --home {self.home}")
        say('In your own agent: middleware=[BDIMiddleware(mode="observe")]')
        measured = {"before": before, "after": after, "unseen_phrasings": rephrased}
        figures = {
            k: {"success": sum(o.success for o in v) / len(v), "tasks": len(v)}
            for k, v in measured.items()
        }
        return {**figures, "gate": gate, "seconds": seconds, "home": str(self.home)}

    def _tasks(self, split: str, count: int) -> list[Task]:
        return list(islice(self.environment.tasks(split), count))

    def _heading(self, text: str) -> None:
        self.reporter.say(f"\n{text}", "bold")

    def _start(self) -> None:
        from langchain.agents import create_agent
        from langchain.chat_models import init_chat_model

        from bdi_adapters import LocalPlanner
        from bdi_plugin import BDIMiddleware, Limits, Store
        from bdi_training.demo.hosts import clerk
        from bdi_training.environments.episodes import routed_tools

        configure_process()
        try:
            self.teacher_model = init_chat_model(self.teacher) if self.teacher else None
        except Exception as error:
            raise BDIError(f"cannot use the teacher {self.teacher}: {error}") from error
        # Explicit paths keep BDI_STORE and BDI_REGISTRY from pointing the demo at real data.
        self.store, self.tools = Store(self.home), routed_tools(self.episode)
        planner = LocalPlanner(self.base, registry=self.home / "adapters", max_tokens=_MAX_TOKENS)
        planner.invoke("Hello", max_tokens=1)
        self.agent = create_agent(
            clerk(),
            self.tools,
            middleware=[BDIMiddleware(planner, store=self.store, limits=Limits(retries=0))],
        )

    def _measure(self, what: str, tasks: Sequence[Task]) -> list[_Outcome]:
        from bdi_training.environments.episodes import run_episodes, task_messages
        from bdi_training.evaluation.trials import AT_ONCE, succeeded

        def act(task: Task, episode: Episode) -> _Outcome:
            given: Any = {"messages": task_messages(task)}
            result = self.agent.invoke(given, {"configurable": {"bdi_evaluation": True}})
            run = self.store.get(result["bdi_run_id"])
            return _Outcome(run, succeeded(episode, run))

        outcomes = self.reporter.gather(
            "Measuring", run_episodes(self.environment, tasks, act, AT_ONCE), len(tasks)
        )
        wins = sum(outcome.success for outcome in outcomes)
        self.reporter.say(
            f"Success on {what}: {wins / len(tasks):.0%} ({wins} of {len(tasks)})", "green"
        )
        return outcomes

    def _observe(self, tasks: Sequence[Task]) -> None:
        from langchain.agents import create_agent

        from bdi_plugin import BDIMiddleware
        from bdi_training.demo.hosts import reference_solver
        from bdi_training.environments.episodes import run_episodes, task_messages

        observer = BDIMiddleware(mode="observe", store=self.store, library=False)
        agent = create_agent(
            self.teacher_model or reference_solver(tasks), self.tools, middleware=[observer]
        )

        def act(task: Task, episode: Episode) -> float | Exception:
            given: Any = {"messages": task_messages(task)}
            try:
                run = self.store.get(agent.invoke(given, {"recursion_limit": 60})["bdi_run_id"])
            except Exception as error:
                return error
            self.store.feedback(run.id, score := episode.score(run))
            return score

        played = run_episodes(self.environment, tasks, act, 8 if self.teacher else 1)
        scores = self.reporter.gather("Logging", played, len(tasks))
        errors = [score for score in scores if isinstance(score, Exception)]
        if len(errors) == len(scores):
            raise BDIError(f"every run of the teacher failed: {errors[0]}")
        self.reporter.say(f"{scores.count(1)} succeeded, as judged by the state of their worlds.")

    def _train(self, minutes: float, gate_tasks: int) -> Any:
        from bdi_adapters.registry import Registry
        from bdi_training.pipeline.config import TrainConfig
        from bdi_training.pipeline.run import run_training

        config = TrainConfig(
            method="auto",
            base=self.base,
            minutes=minutes,
            # Transcripts are learned, and gated, from the logs alone, as a user's would be.
            environment=None if self.conversing else self.environment,
            promote=True,
            gate_tasks=None if self.conversing else gate_tasks,
        )
        registry = Registry(self.home / "adapters", self.home)
        manifest = run_training(config, self.store, registry, self.reporter)
        return manifest and manifest.gate

    def _show_refusal(self, outcomes: list[_Outcome], sample: Task) -> None:
        from bdi_plugin import Policy, verify

        refused = [
            (o.run, t)
            for o in outcomes
            for t in o.run.turns
            if t.problems and t.problems[0].code != "syntax" and not t.accepted
        ]
        if refused:
            run, turn = min(
                refused,
                key=lambda pair: len(pair[1].output),
            )
            written = "\n    ".join(turn.output.strip().split("\n")[:4])[:400]
            self.reporter.say(
                f"A plan that was refused, so none of it ran:\n  {run.request}\n    {written}"
            )
            self.reporter.say(f"  Reason: {turn.problems[0].message}", "red")
        elif sample.reference and sample.reference.steps:
            tool = sample.reference.steps[-1].tool
            report = verify(sample.reference, self.tools, policy=Policy(forbid=[tool]))
            self.reporter.say(f"Under Policy(forbid=[{tool!r}]), the plan at the top is refused.")
            self.reporter.say(f"  Reason: {report.problems[0]}", "red")

    def _converse(self, tasks: Sequence[Task]) -> None:
        """Show a three-turn conversation whose history is the agent's own, not the reference's."""
        from bdi_training.environments.episodes import run_episodes

        def act(_: Task, __: Episode) -> list[str]:
            messages, lines = list[Any](), []
            for turn in tasks[:3]:
                given: Any = {"messages": [*messages, ("user", turn.request)]}
                result = self.agent.invoke(given, {"configurable": {"bdi_evaluation": True}})
                messages, plan = result["messages"], self.store.get(result["bdi_run_id"]).plan
                steps = plan.to_text() if plan and plan.steps else "(no call)"
                lines += [f"  User: {turn.request}", textwrap.indent(steps, "    ")]
            return lines

        [lines] = run_episodes(self.environment, tasks[:1], act, 1)
        self.reporter.say("A conversation, with the calls that the adapter made:\n")
        self.reporter.say("\n".join(lines))

    def _show_plan(self, outcomes: list[_Outcome]) -> None:
        runs = [outcome.run for outcome in outcomes if outcome.success]
        run = max(runs, key=lambda run: (min(run.shape.width, 3), run.shape.depth), default=None)
        if run and run.plan:
            self.reporter.say(f"One of its plans:\n\n  {run.request}\n\n{draw_plan(run.plan)}")


def _fresh_home(given: str | None) -> Path:
    """Return a cleared folder for the demo, whose data must never mix with a real agent's."""
    inherited = os.environ.get("BDI_HOME", "")
    home = Path(given or (inherited if inherited and _is_free(Path(inherited)) else ".bdi-demo"))
    if not _is_free(home):
        raise BDIError(f"{home} is not empty; give the demo a folder of its own with --home")
    for name in ("adapters", "checkpoints"):
        shutil.rmtree(home / name, ignore_errors=True)
    for path in home.glob("store.db*"):
        path.unlink()
    home.mkdir(parents=True, exist_ok=True)
    (home / _MARKER).touch()
    return home


def _is_free(home: Path) -> bool:
    return (home / _MARKER).exists() or not any(home.glob("*"))

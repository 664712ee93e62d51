"""Two agent processes and a trainer, which share only a PostgreSQL store and a registry's URL.

The tools are those of `examples/sandbox.py`. Give a URL to use object storage for the registry.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from typing import Any

from langchain.agents import create_agent

from bdi_adapters import Cascade, LocalPlanner
from bdi_plugin import BDIMiddleware, Store
from bdi_plugin.testing import ScriptedModel
from bdi_training.demo.hosts import clerk
from bdi_training.environments.episodes import routed_tools, run_episodes
from benchmarks.harness import report
from examples.sandbox import Loans
from tests.models import BASE, first, observe
from tests.servers import Postgres


def serve(number: int, pipe: Any) -> None:
    """Be one agent process: log half of the runs, then run test tasks whenever the pipe asks."""
    with tempfile.TemporaryDirectory() as os.environ["BDI_HOME"]:
        store, tasks = Store(), first(Loans(), "test", 60)[number::2]
        observe(Loans(), first(Loans(), "train", 60)[number::2], store)
        # The big model does nothing, so every success is the adapter's.
        planner = Cascade(LocalPlanner(BASE), ScriptedModel(lambda _: "pass"), precision=0.9)
        tools, middleware = (
            routed_tools(Loans().start(tasks[0])),
            [BDIMiddleware(planner, library=False)],
        )
        agent = create_agent(clerk(), tools, middleware=middleware)

        def act(task: Any, episode: Any) -> tuple[Any, float]:
            given = {"messages": [task.request]}, {"configurable": {"bdi_evaluation": True}}
            run = store.get(agent.invoke(*given)["bdi_run_id"])
            return run.adapter, episode.score(run)

        while count := pipe.recv():
            pipe.send(list(run_episodes(Loans(), tasks[:count], act, 8)))


def bdi(command: str) -> None:
    with tempfile.TemporaryDirectory() as home:
        words = [sys.executable, "-m", "bdi_plugin", *command.split(), "--home", home]
        subprocess.run(words, check=True, stdout=subprocess.DEVNULL)


def measure() -> None:
    context = multiprocessing.get_context("spawn")
    pipes = [context.Pipe() for _ in range(2)]
    for number, (_, theirs) in enumerate(pipes):
        context.Process(target=serve, args=(number, theirs), daemon=True).start()

    def ask(count: int) -> list[tuple[Any, float]]:
        return [outcome for ours, _ in pipes for outcome in (ours.send(count), ours.recv())[1]]

    def success(title: str) -> None:
        outcomes = ask(30)
        report(
            title, solved=f"{sum(s for _, s in outcomes):.0f}/60", adapters={a for a, _ in outcomes}
        )

    success("before training")
    bdi(f"train auto --base {BASE} --env examples.sandbox:Loans --gate-tasks 20 --promote")
    time.sleep(1)
    success("after promotion")
    bdi(f"train sft --base {BASE} --env examples.sandbox:Loans --gate-tasks 20 --minutes 0.2")
    bdi("adapters promote v0002")
    began, ours = time.monotonic(), pipes[0][0]
    while (ours.send(1), ours.recv())[1][0][0] != "v0002" and time.monotonic() < began + 60:
        pass
    report("from promotion to the end of its first run", seconds=time.monotonic() - began)
    bdi("adapters rollback")
    time.sleep(1)
    success("after rollback")
    for ours, _ in pipes:
        ours.send(0)
    for child in multiprocessing.active_children():
        child.join()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as shared, Postgres() as server:
        os.environ["BDI_STORE"] = server.database()
        os.environ["BDI_REGISTRY"] = sys.argv[1] if sys.argv[1:] else f"file://{shared}"
        measure()

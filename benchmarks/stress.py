"""Stress tests: many threads on one agent, and runs with faults injected into every part."""

import asyncio
import logging
import random
import re
import tempfile
import threading
from collections import Counter
from concurrent.futures import wait
from functools import partial
from typing import Any

from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from sqlalchemy import event

from bdi_plugin import BDI, BDIMiddleware, Problem, Store, hookimpl
from bdi_plugin.effects import in_thread
from bdi_plugin.store import run_writer
from bdi_plugin.testing import ScriptedModel
from benchmarks.harness import report


def shells(planner: Any, tools: list[Any], **options: Any) -> list[Any]:
    host = ScriptedModel(lambda messages: messages[-1].text)
    middleware = [BDIMiddleware(planner, library=False, **options)]
    return [
        BDI(planner, tools, answer_model=host, library=False, **options).compile(InMemorySaver()),
        create_agent(host, tools, middleware=middleware, checkpointer=InMemorySaver()),
    ]


def ask(agent: Any, name: str, asynchronous: bool) -> Any:
    given = {"messages": [name]}, {"configurable": {"thread_id": name, "bdi_namespace": name}}
    return asyncio.run(agent.ainvoke(*given)) if asynchronous else agent.invoke(*given)


def crowd(home: str, threads: int) -> dict[str, int]:
    everyone = threading.Barrier(threads, timeout=120)

    def echo(text: str) -> str:
        """Repeat a text, once every thread has got this far."""
        everyone.wait()
        return text

    planner = ScriptedModel(lambda m: f'a = echo(text="{m[-1].text}")\nb = echo(text=f"{{a}}!")')
    store, counts = Store(home), Counter(runs=0, crossed=0)
    for agent in shells(planner, [echo], store=store):
        names = [f"user-{counts['runs'] + n}" for n in range(threads)]
        futures = [in_thread(partial(ask, agent, name, False)) for name in names]
        for name, future in zip(names, futures, strict=True):
            run = store.get((result := future.result())["bdi_run_id"])
            named = set(re.findall(r"user-\d+", f"{result}{run.model_dump_json()}"))
            counts.update(runs=1, crossed=named != {name} or run.answer != f"{name}!")
    return counts


class Chaos:
    """A planner, a tool and a check that each fail at random.

    Each step is passed its plan's number, so that the tool can count steps of unverified plans.
    """

    def __init__(self) -> None:
        self.rng, self.counts = random.Random(0), Counter(faults=0, steps=0, unverified=0, hung=0)
        self.unsound: set[int] = set()
        self.checked: set[int] = set()

    def maybe(self, chance: float = 0.05) -> bool:
        self.counts["faults"] += (strikes := self.rng.random() < chance)
        return strikes

    def fail(self, *_: Any) -> None:
        if self.maybe():
            raise self.rng.choice([OSError, KeyError, TimeoutError, ValueError])("injected")

    def plan(self, _: Any) -> str:
        self.fail()
        n = self.rng.getrandbits(40)
        text = f"a = act(plan={n})\nb = act(plan=a, part=2)\nc = act(plan={n}, part=3)"
        if self.maybe(0.3):
            self.unsound.add(n)
            return text + self.rng.choice(["\nd = nope()", "\nd = act(", "\nd = act(plan=d)"])
        return text

    def act(self, plan: int, part: int = 1) -> int:
        """Do something."""
        self.counts.update(steps=1, unverified=plan in self.unsound or plan not in self.checked)
        self.fail()
        return plan

    @hookimpl
    def bdi_check(self, plan: Any) -> list[Problem]:
        self.fail()
        if self.maybe():
            return [Problem("injected", None, "no")]
        self.checked.update(s.args["plan"] for s in plan.steps if type(s.args.get("plan")) is int)
        return []


def faults(home: str, runs: int) -> dict[str, int]:
    chaos, store = Chaos(), Store(home)
    hooks = ("repair", "before_step", "after_step", "score", "redact", "run_finished")
    flaky = type("Flaky", (), {f"bdi_{h}": hookimpl(lambda _: chaos.fail()) for h in hooks})()
    agents = shells(ScriptedModel(chaos.plan), [chaos.act], store=store, plugins=[chaos, flaky])
    # Every use of the database takes a connection from the pool.
    event.listen(store._database.engine, "checkout", chaos.fail)
    for n in range(runs):
        future = in_thread(partial(ask, agents[n % 2], f"run-{n}", n % 4 > 1))
        if wait([future], 30).done:
            chaos.counts.update(answered=future.exception() is None)
        else:
            chaos.counts.update(hung=1)
    return {**chaos.counts, "logged": sum(run.finished for run in Store(home).runs())}


if __name__ == "__main__":
    logging.disable(logging.ERROR)
    # The writer backs off after a failure, which would spare the store most of the faults.
    run_writer._REST_SECONDS = 0
    with tempfile.TemporaryDirectory() as folder:
        report("200 threads through each shell", **crowd(f"{folder}/crowd", 200))
        report("1,000 runs with faults", **faults(f"{folder}/faults", 1000))

import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from bdi_plugin import Store
from tests.shop import CHAIN, PLAN


@pytest.mark.parametrize("approved", [True, False])
def test_an_approval_pauses_and_resuming_repeats_nothing(agent, shop, approved):
    declared = {"refund": {"approval": True}}
    plan = PLAN + '\ns4 = email(to="x")'
    made = agent([plan], shop.tools, declare=declared, checkpointer=InMemorySaver())
    assert made(thread_id="t").status == "waiting"
    [pause] = made.result["__interrupt__"]
    assert pause.value["args"] == {"order": "O-ana", "amount": 42.5}
    run = made(Command(resume=approved), thread_id="t")
    assert Counter(shop.called) == Counter(["email", *CHAIN[: 2 + approved]])
    assert (run.status == "completed") == approved
    assert len(list(Store().runs())) == 1


@pytest.mark.parametrize("plan", ["a = pay(n=1)\nb = pay(n=2)", "a = [pay(n=i) for i in [1, 2]]"])
def test_parallel_interrupts_each_get_their_own_answer(agent, shop, plan):
    got = {}

    def pay(n: int):
        """Asks first."""
        got[n] = interrupt(n)

    plan += '\nc = email(to="x", _after=[a])'
    made = agent([plan], [pay, shop.email], checkpointer=InMemorySaver())
    made(thread_id="t")
    answers = {pause.id: f"yes {pause.value}" for pause in made.result["__interrupt__"]}
    assert made(Command(resume=answers), thread_id="t").status == "completed"
    assert (got, shop.called) == ({1: "yes 1", 2: "yes 2"}, ["email"])


def test_a_run_paused_with_an_event_loop_resumes_without_one(agent, shop):
    declared = {"refund": {"approval": True}}
    made = agent([PLAN], shop.tools, declare=declared, checkpointer=InMemorySaver())
    made(thread_id="t")
    made.driver = "sync" if made.driver == "async" else "async"
    made(Command(resume=True), thread_id="t")
    assert shop.called == CHAIN


def test_a_thread_s_next_request_is_a_new_run_that_knows_the_last(agent, shop):
    made = agent([PLAN, 's1 = email(to="x")'], shop.tools, checkpointer=InMemorySaver())
    first, second = made(thread_id="t"), made("Tell her", thread_id="t")
    assert first.id != second.id and second.thread == "t"
    assert "R-900" in made.told() and "R-900" in second.history[1].content
    assert [call.tool for call in second.steps] == ["email"]


PROGRAM = """
import asyncio, os, signal, sys
from pathlib import Path
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from bdi_plugin import idempotency_key
from tests.shop import Agent

shell, driver, phase = sys.argv[1:]

def step(n: int) -> int:
    "Notes its call."
    with Path("calls").open("a") as file:
        print(n, idempotency_key(), file=file)
    if n == 3 and phase == "first":
        os.kill(os.getpid(), signal.SIGKILL)
    return n + 1

def graph(saver):
    plans = ["a = step(n=1)\\nb = step(n=a)\\nc = step(n=b)\\nd = step(n=c)"] * (phase == "first")
    return Agent(shell, driver, plans, [step], checkpointer=saver).graph

given = ({"messages": ["go"]} if phase == "first" else None, {"configurable": {"thread_id": "t"}})

async def main():
    async with AsyncSqliteSaver.from_conn_string("saved.db") as saver:
        await graph(saver).ainvoke(*given)

if driver == "async":
    asyncio.run(main())
else:
    with SqliteSaver.from_conn_string("saved.db") as saver:
        graph(saver).invoke(*given)
"""


@pytest.mark.parametrize("shell", ["nodes", "middleware"])
def test_a_killed_run_resumes_with_no_finished_step_run_twice(shell, driver):
    command = [sys.executable, "-c", PROGRAM, shell, driver]
    assert subprocess.run([*command, "first"]).returncode == -signal.SIGKILL
    assert [run.status for run in Store().runs()] == ["crashed"]
    again = subprocess.run([*command, "again"], check=True, capture_output=True, text=True)
    assert "checkpointer is slow" not in again.stderr
    made = [line.split() for line in Path("calls").read_text().splitlines()]
    assert [n for n, _ in made] == ["1", "2", "3", "3", "4"]
    assert made[2] == made[3]
    assert [(run.status, len(run.steps)) for run in Store().runs()] == [("completed", 4)]

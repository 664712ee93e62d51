import asyncio
import random
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from blockbuster import blockbuster_ctx
from langchain.agents import create_agent
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command, interrupt

from bdi_plugin import BDIMiddleware, Library, Store, idempotency_key
from bdi_plugin.runtime.snapshots import NO_RESULT
from bdi_plugin.testing import ScriptedModel, submits
from tests.shop import CHAIN, PLAN, REQUEST, Agent, ask, assert_valid_history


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


def history_of(made, thread="t"):
    return list(made.graph.get_state_history({"configurable": {"thread_id": thread}}))[::-1]


def test_every_fork_is_a_new_run_with_its_own_keys(agent):
    keys = []

    def pay(n: int):
        """Pays."""
        keys.append(idempotency_key())

    made = agent(
        lambda _: "a = pay(n=1)\nb = pay(n=2, _after=[a])", [pay], checkpointer=InMemorySaver()
    )
    first = made(thread_id="t")
    Store().feedback(first.id, 1)
    forks = [made(None, **state.config["configurable"]) for state in history_of(made)[:-1]]
    assert len({run.id for run in [first, *forks]}) == len(forks) + 1 == len(list(Store().runs()))
    assert {(run.status, run.score) for run in forks} == {("completed", None)}
    assert Store().get(first.id).score == 1
    assert len(set(keys)) == len(keys) > 4


def test_a_host_that_reuses_its_ids_gets_new_keys():
    keys = []

    def pay():
        """Pays."""
        keys.append(idempotency_key())

    asked = AIMessage("", tool_calls=[{"name": "pay", "args": {}, "id": "call_0"}])
    agent = create_agent(ScriptedModel([asked, "ok"] * 2), [pay], middleware=[BDIMiddleware()])
    ask(agent), ask(agent)
    assert len(set(keys)) == 2


@pytest.mark.parametrize(
    "plan",
    [
        'a = work(job="charge")\nb = work(job="ship", _after=[a])',
        'a = work(job="charge")\nb = work(job="ship")',
        'a = [work(job=item) for item in ["charge", "ship"]]',
    ],
)
@pytest.mark.parametrize("shell", ["nodes", "middleware"])
def test_a_finished_write_survives_cancellation(shell, plan):
    config, shipping = {"configurable": {"thread_id": "t"}}, asyncio.Event()

    async def work(job: str) -> str:
        """Charges at once, and never finishes shipping."""
        if job == "ship":
            shipping.set()
            await asyncio.Event().wait()
        return "receipt-77"

    async def cancel_and_go_on():
        async with AsyncSqliteSaver.from_conn_string("saved.db") as saver:
            graph = Agent(shell, "async", [plan], [work], checkpointer=saver).graph
            running = asyncio.create_task(graph.ainvoke({"messages": ["Go"]}, config))
            await shipping.wait()
            while "receipt-77" not in str([one async for one in saver.alist(None)]):
                await asyncio.sleep(0.01)
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)
            [cancelled] = Store().runs()
            # Another process takes the next request.
            graph = Agent(shell, "async", ["pass"], [work], checkpointer=saver).graph
            return cancelled, await graph.ainvoke({"messages": ["Go on"]}, config)

    cancelled, result = asyncio.run(cancel_and_go_on())
    for run in (cancelled, Store().get(cancelled.id)):
        outcomes = {call.args["job"]: call.status for call in run.steps}
        assert (run.status, outcomes) == ("failed", {"charge": "ok", "ship": "unknown"})
    assert_valid_history(result["messages"])
    said = [message.text for message in result["messages"] if message.text]
    assert said == ["Go", "receipt-77", NO_RESULT, "Go on", "Done."]


@pytest.mark.parametrize("shell", ["nodes", "middleware"])
def test_nothing_blocks_the_event_loop(shop, shell):
    async def run():
        with blockbuster_ctx() as checks:
            # LangGraph's server allows these.
            for name in (
                "threading.Lock.acquire",
                "os.stat",
                "os.listdir",
                "io.TextIOWrapper.read",
                "io.BufferedReader.read",
            ):
                checks.functions[name].deactivate()
            library = Library(embeddings=DeterministicFakeEmbedding(size=8))
            options = {"library": library, "max_tools": 4, "checkpointer": InMemorySaver()}
            graph = Agent(shell, "async", [PLAN], shop.tools, **options).graph
            return await graph.ainvoke(
                {"messages": [REQUEST]}, {"configurable": {"thread_id": "t"}}
            )

    assert Store().get(asyncio.run(run())["bdi_run_id"]).status == "completed"


def test_a_paused_run_s_checkpoint_is_little_larger_than_its_messages_and_resumes_whole(
    agent, shop
):
    rng, saver = random.Random(0), InMemorySaver()
    words = ["".join(rng.choices("abcdefghij", k=5)) for _ in range(300)]
    said = [(role, " ".join(rng.choices(words, k=120))) for role in ["user", "ai"] * 12]
    made = agent([PLAN], shop.tools, declare={"refund": {"approval": True}}, checkpointer=saver)
    made({"messages": [*said, ("user", REQUEST)]}, thread_id="t")
    values = saver.get({"configurable": {"thread_id": "t"}})["channel_values"]
    ours, plain = (len(saver.serde.dumps_typed(part)[1]) for part in (values, values["messages"]))
    assert ours < 1.5 * plain
    run = made(Command(resume=True), thread_id="t")
    assert [message.content for message in run.history] == [text for _, text in said]


def test_a_paused_branch_stays_the_same_run_after_a_fork_beside_it(agent, shop):
    declared = {"refund": {"approval": True}}
    made = agent(lambda _: PLAN, shop.tools, declare=declared, checkpointer=InMemorySaver())
    paused, states = made(thread_id="t"), history_of(made)
    fork = made(None, **states[0].config["configurable"])
    assert (
        made(Command(resume=True), **states[-1].config["configurable"]).id == paused.id != fork.id
    )


def test_a_write_is_stored_though_the_stream_is_closed_straight_after_it(shop):
    host = ScriptedModel([submits(PLAN)], latency=0.06)
    stream = create_agent(host, shop.tools, middleware=[BDIMiddleware()]).stream(
        {"messages": ["Go"]}
    )
    next(update for update in stream if "tools" in update and "R-900" in str(update))
    stream.close()
    [run] = Store().runs()
    assert [(call.tool, call.status) for call in run.steps] == [(name, "ok") for name in CHAIN]


def test_a_saved_state_that_cannot_be_read_does_not_stop_the_next_request(agent, shop):
    made = agent(["pass", PLAN], shop.tools, checkpointer=InMemorySaver())
    made(thread_id="t")
    made.graph.update_state({"configurable": {"thread_id": "t"}}, {"bdi_progress": "zstd:?"})
    assert made(thread_id="t").status == "completed" and shop.called == CHAIN

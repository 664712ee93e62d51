"""A conversation is stored once, and what is forgotten of it stays forgotten."""

from datetime import timedelta

import pytest

from bdi_adapters.manifest import Manifest
from bdi_adapters.registry import Registry
from bdi_plugin import Run, Store
from bdi_plugin.records.run import Message, Turn
from tests.shop import Agent
from tests.store.test_privacy import on_disk


def said(turn):
    return f"<{turn}> " + "and so on " * 20


def conversation(turns, thread):
    """Runs whose history slides over the last 40 messages, and whose two prompts repeat it."""
    runs, history = [], []
    for n in range(turns):
        asked = Message(role="user", content=said(n))
        prompt = [Message(role="system", content=said("rules")), *history, asked]
        run = Run(thread=thread, status="completed", request=asked.content, history=history)
        runs.append(run.but(turns=[Turn(kind="plan", prompt=prompt)] * 2, instructions="Be kind"))
        history = [*history, asked, Message(role="assistant", content=f"Yes \0 {n}")][-40:]
    return runs


def copies(store, text):
    with store._database.read() as connection:
        query = "SELECT body FROM bdi_runs UNION ALL SELECT body FROM bdi_messages"
        return sum(body.count(text) for body in connection.exec_driver_sql(query).scalars())


@pytest.mark.parametrize(("thread", "most"), [("t", 2), (None, 10)])
def test_a_message_is_not_stored_again_with_every_turn(location, thread, most):
    runs, store = conversation(40, thread), Store(location)
    store._write(runs)
    assert list(store.runs()) == runs
    assert 2 <= copies(store, said(15)) <= most


@pytest.mark.parametrize("thread", ["t", None])
def test_a_shared_message_goes_with_the_last_run_that_has_it(location, thread):
    runs, store = conversation(5, thread), Store(location)
    store._write(runs)
    store.forget([runs[1].id, runs[4].id])
    assert list(store.runs()) == [runs[0], *runs[2:4]] and not copies(store, said(4))
    store.forget([run.id for run in runs])
    assert not copies(store, "and so on")


@pytest.mark.parametrize(
    "filters", [{"run_ids": ["a", "b"]}, {"namespace": "n"}, {"older_than": timedelta(0)}]
)
def test_a_copy_in_flight_does_not_come_back(location, filters):
    store, elsewhere = Store(location), Store(location, home="another-machine")
    stored, spooled = (Run(id=name, namespace="n", status="completed") for name in "ab")
    store._write([stored])
    elsewhere._spool.put(spooled)
    assert store.forget(**filters) == ["a"]
    assert store._write([stored]) == 0 and list(elsewhere.runs()) == []
    store._write([new := Run(namespace="n", status="completed")])
    store._write([stored], replace=False)
    assert list(store.runs()) == [stored, new]


def test_a_key_that_passed_for_a_field_is_forgotten_with_its_run(home):
    results = iter([{"total": 1, "debts": {"Adeyemi": 5}}, {"total": 2}])

    def ledger():
        """Reads the ledger."""
        return next(results)

    agent = Agent("nodes", "sync", ["a = ledger()", "a = ledger()", "pass"], [ledger])
    private, _ = agent(), agent()
    assert "Adeyemi" in agent.told()
    Store().forget(private.id)
    agent()
    assert "{total: int}" in agent.told() and b"Adeyemi" not in on_disk(home)


def test_forget_names_an_adapter_that_read_the_run_as_context(bdi, monkeypatch):
    first, second, third = runs = conversation(3, "t")
    Store()._write(runs)
    trained = [Manifest(base="b", version=run.id, runs=[run.id]) for run in (first, third)]
    monkeypatch.setattr(Registry, "manifests", lambda _: trained)
    assert bdi("forget", second.id, "--json").json == {"forgotten": 1, "adapters": [third.id]}

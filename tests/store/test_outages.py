"""A database that stalls, refuses a run or runs out of room holds up no agent and loses no run."""

import json
from pathlib import Path

import pytest
from langchain_core.embeddings import DeterministicFakeEmbedding

from bdi_plugin import Library, Limits, Run, Store
from bdi_plugin.extend import StoreError
from bdi_plugin.plugins.manager import REDACTING, make_manager
from bdi_plugin.store import run_writer
from bdi_plugin.store.queries import spool_report
from bdi_plugin.store.run_writer import RunWriter
from bdi_plugin.store.spool import Spool
from bdi_plugin.store.waiting import Breaker
from tests.servers import locked, wait_until
from tests.shop import PLAN, Agent, ask

KEY = "sk-" + "a1B2" * 8


@pytest.fixture(autouse=True)
def quick_recovery(monkeypatch):
    monkeypatch.setattr(run_writer, "_REST_SECONDS", 0)
    monkeypatch.setattr(run_writer, "_RECOVERY_SECONDS", 0.05)


def writer_for(store):
    return RunWriter(store, None, make_manager(REDACTING, ()), (), Limits())


def done(**fields):
    return Run(**{"status": "completed", **fields})


def test_an_agent_answers_while_the_store_is_locked_and_writes_the_run_later(location, shop, home):
    # With this timeout, an agent that waited for the lock would never answer.
    store = Store(location, timeout=3600)
    library = Library(embeddings=DeterministicFakeEmbedding(size=8))
    graph = Agent(
        "middleware", "async", lambda _: PLAN, shop.tools, store=store, library=library
    ).graph
    store.feedback(ask(graph)["bdi_run_id"], 1)
    with locked(location):
        run_id = ask(graph, driver="async", bdi_namespace="new")["bdi_run_id"]
        assert list(home.glob("spool/*/*.done.json"))
    wait_until(lambda: not list(home.glob("spool/*/*")))
    assert Store(location, home="elsewhere").get(run_id).status == "completed"


def test_after_a_stall_nothing_waits_until_the_database_answers(home):
    store, breaker, started = Store(timeout=3600), Breaker(), []
    with locked(str(home)):
        with pytest.raises(StoreError, match="stopped answering"):
            breaker.call(lambda: store._write([done()]), 0.05)
        with pytest.raises(StoreError, match="stopped answering"):
            breaker.call(lambda: started.append(1), 3600)
    wait_until(lambda: not breaker.busy)
    assert (started, breaker.call(lambda: 7, 10)) == ([], 7)


def test_a_statement_has_a_time_limit(location):
    store = Store(location)
    store._write([done(id="first")])
    store = Store(location, timeout=0.3)
    with locked(location), pytest.raises(StoreError, match=r"is locked|no answer came in 0\.3"):
        store.feedback("first", 1)
    store.feedback("first", 0)
    assert [one.score for one in store.get("first").feedback] == [0]


def test_a_frozen_server_holds_up_neither_a_read_nor_an_agent(postgres, home):
    store = Store(url := postgres.database(), timeout=0.5)
    with postgres.frozen():
        run = (writer := writer_for(url)).write(done())
        assert writer.learned("") == {} and list(home.glob("spool/*/*.json"))
        with pytest.raises(StoreError, match="no answer came"):
            store._entries.revision()
    assert store.get(run.id) == run


@pytest.mark.parametrize("by", ["the background thread", "the exit"])
def test_runs_outlast_a_full_disk(home, monkeypatch, caplog, by):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    if by == "the exit":
        monkeypatch.setattr(run_writer, "_RECOVERY_SECONDS", 3600)
    writer = writer_for(store := Store())
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full)
        patch.setattr(store._runs, "write", full)
        run = writer.write(done())
        assert "only in memory" in caplog.text and "spooled" not in caplog.text
    if by == "the exit":
        writer._at_exit()
    wait_until(lambda: list(Store().runs()) == [run])
    wait_until(lambda: not list(home.glob("spool/*/*")))


def test_a_spool_follows_its_database_through_a_new_password(home):
    urls = ("me:old@db/a", "me:new@db:5432/a?sslmode=require", "me@db/a?password=x", "me:old@db/b")
    *same, other = (Spool(home, f"postgresql://{url}").folder for url in urls)
    assert len(set(same)) == 1 and other not in same


@pytest.mark.parametrize("spooled", [False, True])
def test_a_run_that_is_refused_is_set_aside_and_blocks_nothing(location, caplog, spooled):
    store = Store(location)
    odd, plain = done(namespace="a", thread=KEY), done()
    with store._database.write() as connection:
        connection.exec_driver_sql("CREATE UNIQUE INDEX refusing ON bdi_runs (thread)")
    store._write([first := done(thread=KEY)])
    for run in (odd, plain):
        (store._spool.put if spooled else writer_for(store).write)(run)
    assert [run.id for run in store.runs()] == [plain.id, first.id]
    waiting, [aside] = spool_report(store)
    assert not waiting and json.loads(aside.read_text())["id"] == odd.id
    assert f"set aside as {aside}" in caplog.text
    assert store.forget(namespace="a") == [odd.id] and not aside.exists()


def test_a_run_that_json_cannot_hold_is_set_aside():
    writer_for(store := Store()).write(done(request="half a pair: \ud83d"))
    assert len(spool_report(store).set_aside) == 1


def test_a_run_is_written_again_but_not_by_an_older_copy_in_the_spool(location):
    store = Store(location)
    cancelled = done(status="failed", seconds=1)
    for run in (cancelled, resumed := cancelled.but(status="completed", seconds=2)):
        store._write([run])
    store._spool.put(cancelled)
    assert store.get(resumed.id) == resumed
    store._spool.put(later := resumed.but(answer="Again", seconds=3))
    assert store.get(resumed.id) == later


def test_a_spooled_run_enters_a_library_of_completed_runs():
    Store()._spool.put(run := done(request="Hi"))
    store = Store()
    store.get(run.id)
    assert [(change.run, change.standing) for change in store._entries.since(0, "", 9)] == [
        (run.id, 1)
    ]


def test_the_spool_holds_a_redacted_catalog(home):
    Path("file").touch()
    tools = [{"name": "t", "description": f"Uses {KEY}"}]
    writer_for("file/store").write(done(tools=tools))
    [spooled] = home.glob("spool/*/*.json")
    assert "Uses [REDACTED]" in spooled.read_text()

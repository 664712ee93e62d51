"""One suite for both databases."""

import signal
import subprocess
import sys
from datetime import datetime, timedelta

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from langgraph.graph import MessagesState, StateGraph

from bdi_hooks.judge import ModelJudge
from bdi_plugin import BDI, Limits, Plan, Run, Store, hookimpl
from bdi_plugin.errors import BDIError
from bdi_plugin.store import run_writer, tables
from bdi_plugin.store.queries import RunFilter, search_runs
from bdi_plugin.store.schema import migrate
from bdi_plugin.testing import ScriptedModel
from tests.shop import CHAIN, PLAN, REQUEST, Agent, ask


@pytest.fixture
def store(location, monkeypatch):
    monkeypatch.setenv("BDI_STORE", location)
    return Store()


@pytest.fixture
def agent(store, shop):
    return Agent("nodes", "sync", lambda _: PLAN, shop.tools)


def scalar(store, query):
    with store._database.read() as connection:
        return connection.scalar(sa.text(query))


@pytest.mark.parametrize("migrated", [False, True])
def test_a_new_store_and_a_migrated_one_have_the_same_tables(store, migrated):
    if migrated:
        with store._database.write() as connection:
            tables.metadata.drop_all(connection)
            connection.exec_driver_sql("DROP TABLE bdi_version")
            migrate(connection, "0002")
            old = Run(id="old", request="Hi", steps=[{"tool": "pay", "args": {"to": "Zoë\0"}}])
            body = f'{{"texts":[null],"run":{old.model_dump_json(exclude={"agent"})}}}'
            row = {**store._rows.encode(old).row, "body": body}
            del row["conversation"], row["agent"], row["calls"]
            connection.execute(sa.insert(tables.runs), row)
        store = Store(agent="default")
        assert list(store.runs()) == search_runs(store, RunFilter(q="pay Zoë"))[0] == [old]
    with store._database.read() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "bdi_version"})
        lacking = [change[1].name for change in compare_metadata(context, tables.metadata)]
    assert lacking == ([] if store._database.sqlite else ["bdi_runs_search"])


def test_any_text_is_kept_and_the_catalog_only_once(store, agent):
    hostile = "'); DROP TABLE bdi_runs; -- %s \0 é 🙂"
    run = agent(hostile, bdi_namespace=hostile, thread_id=hostile)
    assert list(store.runs(namespace=hostile, thread=hostile)) == [run]
    assert (run.request, len(run.tools)) == (hostile, 5)
    agent()
    assert scalar(store, "SELECT count(*) FROM bdi_texts WHERE body LIKE '[%'") == 1


def test_running_well_and_being_right_are_apart(store, agent):
    run = agent()
    assert (run.status, run.score) == ("completed", None)
    store.feedback(run.id, comment="Hm")
    assert store.get(run.id).score is None
    Store().feedback(run.id, plan='s1 = stock(sku="a")')
    judged = store.get(run.id)
    assert (judged.status, judged.score, len(judged.feedback)) == ("completed", 0, 2)
    assert judged.correction == Plan.parse('s1 = stock(sku="a")')


def test_feedback_on_a_thread_stays_in_its_namespace(store, agent):
    for namespace in "aab":
        agent(thread_id="t", bdi_namespace=namespace)
    with pytest.raises(BDIError, match="several namespaces"):
        store.feedback(thread="t", score=1)
    store.feedback(thread="t", namespace="a", score=1)
    assert [run.score for run in store.runs()] == [1, 1, None]


def test_bad_feedback_is_refused(store, agent):
    with pytest.raises(KeyError, match="no run nope"):
        store.feedback("nope", 1)
    with pytest.raises(ValueError, match="from 0 to 1"):
        store.feedback(agent().id, float("nan"))
    with pytest.raises(BDIError, match="did you mean `stock`"):
        store.feedback(agent().id, plan="s1 = stok()")


def test_filters_and_paging(store):
    store._write([Run(id=f"{n}", created=n // 7, status="completed") for n in range(450)])
    store.feedback("3", 1)
    store.feedback("4", 0)

    def ids(**filters):
        return [int(run.id) for run in store.runs(**filters)]

    assert ids() == list(range(450))
    assert ids(newest_first=True, limit=201) == list(range(449, 248, -1))
    assert (ids(scored=True), ids(min_score=0.5), ids(status="failed")) == ([3, 4], [3], [])
    assert ids(since=datetime.fromtimestamp(64)) == [448, 449]


def test_scorers_are_hooks_and_a_person_outranks_them(store, shop):
    class Broken:
        @hookimpl
        def bdi_score(self):
            raise OSError

    judge = ModelJudge(ScriptedModel(['{"reason": "Wrong order.", "score": 0.25}']))
    run = Agent("nodes", "sync", [PLAN], shop.tools, plugins=[judge, Broken()])()
    assert (run.score, run.verdict.source) == (0.25, "model")
    store.feedback(run.id, 1)
    assert store.get(run.id).score == 1


def test_a_long_result_is_cut_only_in_the_store(store, shop):
    run = Agent("nodes", "sync", [PLAN], shop.tools, limits=Limits(result_bytes=50))()
    assert [call.cut for call in run.steps] == [False, True, False]
    assert (len(run.steps[1].result), shop.called) == (50, CHAIN)


def test_forgetting(store, agent):
    first, _, kept = agent(), agent(bdi_namespace="a"), agent()
    store._write([Run(id="old", created=1)])
    store.feedback(first.id, 1)
    assert store.forget([first.id]) == [first.id]
    assert len(store.forget(namespace="a")) == 1
    assert store.forget(older_than=timedelta(days=1)) == ["old"]
    assert list(store.runs()) == [kept]
    assert scalar(store, "SELECT count(*) FROM bdi_feedback") == 0
    with pytest.raises(BDIError, match="say what"):
        store.forget()


def test_a_newer_schema_is_refused(store):
    with store._database.write() as connection:
        connection.execute(sa.text("UPDATE bdi_version SET version_num = '9999'"))
    with pytest.raises(BDIError, match="upgrade bdi-plugin"):
        Store()


WRITER = """
import os, signal, sys
from bdi_plugin import Run, Store
print(flush=True)
sys.stdin.readline()
store = Store(sys.argv[1])
for _ in range(20):
    store._write([run := Run(status="completed")])
    print(run.id, flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_processes_open_a_new_store_at_once_and_lose_nothing_when_killed(location):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, location], **pipes) for _ in "abcd"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        print(file=writer.stdin, flush=True)
    written = {line for writer in writers for line in writer.communicate()[0].split()}
    assert {writer.returncode for writer in writers} == {-signal.SIGKILL}
    assert {run.id for run in Store(location).runs()} == written and len(written) == 80


def test_while_the_server_is_down_runs_are_spooled(postgres, shop, caplog, monkeypatch):
    monkeypatch.setattr(run_writer, "_REST_SECONDS", 0)
    url = postgres.database()
    graph = Agent("middleware", "sync", lambda _: PLAN, shop.tools, store=url).graph
    results = [ask(graph)]
    postgres.stop()
    try:
        results.append(ask(graph))
        results.append(ask(Agent("nodes", "sync", [PLAN], shop.tools, store=url).graph))
    finally:
        postgres.start()
    assert shop.called == CHAIN * 3 and "spooled" in caplog.text
    results.append(ask(graph))
    elsewhere = Store(url, home="another-machine")
    assert [elsewhere.get(r["bdi_run_id"]).status for r in results] == ["completed"] * 4


def test_a_full_database_spools(home, shop):
    store, builder = Store(), StateGraph(MessagesState)
    with store._database.read() as connection:
        connection.exec_driver_sql("PRAGMA max_page_count = 1")
    BDI(ScriptedModel([PLAN]), shop.tools, store=store, library=False).register(builder)
    result = ask(builder.compile(), REQUEST * 500)
    assert list(home.glob("spool/*/*.done.json"))
    assert Store().get(result["bdi_run_id"]).status == "completed"
    assert not list(home.glob("spool/*/*"))


def test_a_folder_has_one_spool_however_it_is_named(home):
    Store()._spool.put(run := Run(request="Hi", status="completed"))
    assert Store(".bdi").get(run.id).request == "Hi"


def test_an_empty_id_or_list_of_ids_matches_no_run(store, agent):
    run = agent(bdi_namespace="a")
    with pytest.raises(KeyError):
        store.feedback("", 1)
    assert store.forget([], namespace="a") == [] and store.get(run.id).score is None

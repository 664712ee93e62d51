"""Several agents in one home."""

import json
from pathlib import Path

import pytest
from langchain.agents import create_agent

from bdi_adapters import Cascade, LocalPlanner
from bdi_adapters.registry import Registry
from bdi_plugin import BDIMiddleware, Library, Run, Store
from bdi_plugin.errors import BDIError
from bdi_plugin.extend import Call
from bdi_plugin.testing import ScriptedModel
from tests.adapters.test_registry import publish
from tests.conversations.florist import Florist, scripted_adapter, write_logs
from tests.shop import PLAN, REQUEST, Agent, ask


def finished(agent, **more):
    return Run(agent=agent, request="Hi", status="completed", **more)


@pytest.mark.parametrize("shell", ["nodes", "middleware"])
def test_runs_and_libraries_are_apart(shell, shop, minilm, bdi):
    shared = Library()
    support, default = (
        Agent(shell, "sync", [PLAN] * 2, shop.tools, library=shared, **named)
        for named in ({"agent": "support"}, {})
    )
    Store().feedback((run := support()).id, 1)
    assert (run.agent, default().agent) == ("support", "")
    assert [one.run_id for one in Library(agent="support").search(REQUEST)] == [run.id]
    assert shared.search(REQUEST) == Library(agent="sales").search(REQUEST) == []
    assert bdi("library", "list", "--agent=support", "--json").json["size"] == 1
    assert bdi("library", "list", "--json").json["size"] == 0
    assert [one["id"] for one in bdi("runs", "--agent=support", "--json").json] == [run.id]
    assert [one["agent"] for one in bdi("runs", "--json").json] == [""]
    assert "--agent default, support" in bdi("runs", "--agent=sales").out
    assert len(list(Store().runs())) == 2


def test_result_schemas_and_forgetting_are_apart(location):
    store = Store(location)
    late = [finished(agent, namespace="north") for agent in ("", "a")]
    store._write(
        [
            finished(name, namespace="north", steps=[Call(tool="find", status="ok", result=result)])
            for name, result in (("", {"plain": 1}), ("a", {"named": 1}))
        ]
    )

    def fields():
        learned = Store(location)._learned
        return [[*learned.of("north", n).get("find", {}).get("properties", ())] for n in ("", "a")]

    assert fields() == [["plain"], ["named"]]
    assert len(Store(location, agent="a").forget(namespace="north")) == 1
    assert fields() == [["plain"], []]
    store._write(late)
    assert [run.agent for run in store.runs()] == ["", ""]


def test_the_same_logs_can_be_imported_for_two_agents_and_an_export_keeps_them(bdi):
    write_logs("logs.jsonl", range(2))
    for flags in ([], ["--agent=a"]):
        assert bdi("import", "logs.jsonl", *flags, "--json").json["imported"] == 6
    assert bdi("import", "logs.jsonl", "--agent=a", "--json").json["imported"] == 0
    assert bdi("estimate", "--agent=a", "--json").json["runs"] == 6
    bdi("export", "all.jsonl")
    bdi("import", "all.jsonl", "--home=copy")
    assert [len(list(Store("copy", agent=name).runs())) for name in ("default", "a")] == [6, 6]
    record = json.loads(
        Path("all.jsonl").read_text().splitlines()[0].replace('"agent":""', '"agent":"../x"')
    )
    Path("bad.jsonl").write_text(json.dumps(record))
    assert "cannot name an agent" in bdi("import", "bad.jsonl").err


def test_adapters_and_rollouts_are_apart_and_forgetting_names_every_agents(bdi):
    Store()._write([run := finished("a")])
    publish(Registry(agent="a"), runs=[run.id])
    assert bdi("adapters", "promote", "v0001").code == 2
    assert bdi("adapters", "promote", "v0001", "--agent=a", "--json").json["live"] == "v0001"
    assert (Registry().live(), bdi("adapters", "list", "--json").json) == (None, [])
    assert "not of the agent b" in bdi("forget", run.id, "--agent=b").err
    assert bdi("forget", run.id, "--json").json == {"forgotten": 1, "adapters": ["a/v0001"]}


def test_a_planner_and_its_middleware_need_the_name_only_once():
    def run(planner, **options):
        middleware = [BDIMiddleware(Cascade(planner), library=False, **options)]
        graph = create_agent(ScriptedModel(["Done."]), Florist().tools, middleware=middleware)
        made = Store().get(ask(graph, {"messages": [("user", "Thank you.")]})["bdi_run_id"])
        return made.agent, made.adapter

    planner, _ = scripted_adapter(lambda _: "done")
    assert run(planner) == ("", "v0001")
    assert run(planner, agent="a") == run(LocalPlanner(agent="a")) == ("a", None)


@pytest.mark.parametrize("name", ["..", "a/b", " ", "é", "x" * 65, 7])
def test_a_bad_name_is_refused(name):
    for make in (BDIMiddleware, LocalPlanner, Store, Library):
        with pytest.raises(BDIError, match="cannot name an agent"):
            make(agent=name)


def test_feedback_on_a_thread_that_two_agents_have_needs_the_agent(bdi):
    Store()._write([finished(name, thread="t") for name in ("", "a")])
    assert "say which agent" in bdi("feedback", "--thread=t", "--score=0").err
    bdi("feedback", "--thread=t", "--score=0", "--agent=a")
    assert [run.score for run in Store().runs()] == [None, 0]

"""What the release, commit c8f319c, left on a user's disk still opens whole, and still works."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from bdi_adapters import Cascade, LocalPlanner
from bdi_adapters.registry import Registry
from bdi_plugin import Library, Store
from bdi_plugin.store.curves import Curves
from bdi_plugin.testing import ScriptedModel
from tests.release import world
from tests.release.world import CLOSE, FIXTURES, RENEW, SHELLS, Desk, Words, agent, ask

EXPECTED = json.loads((FIXTURES / "expected.json").read_text("utf-8"))
RUNS = [json.loads(line) for line in (FIXTURES / "runs.jsonl").read_text("utf-8").splitlines()]


@pytest.fixture(autouse=True)
def copied(home):
    """Opening a store may migrate it, so each test has a copy, as its default home."""
    shutil.copytree(FIXTURES / "home", home)
    shutil.copytree(FIXTURES / "base", "base")
    shutil.copy(FIXTURES / "checkpoints.db", "checkpoints.db")


def known_part(new, old):
    """`new`, without the fields that a later release has added to the records in `old`."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: known_part(new[key], old[key]) for key in old if key in new}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(known_part, new, old))
    return new


def test_only_added_fields_are_left_out_of_a_comparison():
    old = {"turns": [{"kind": "plan"}], "error": None}
    added = {"turns": [{"kind": "plan", "cost": 0}], "error": None, "tags": []}
    assert known_part(added, old) == old
    for change in ({"turns": []}, {"turns": [{}]}, {"turns": old["turns"] * 2}, {"error": ""}):
        assert known_part(old | change, old) != old


def test_the_store_is_of_schema_0002_and_has_runs_of_every_kind():
    with closing(sqlite3.connect(".bdi/store.db")) as database:
        tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master")]
        versions = next(name for name in tables if name.endswith("version"))
        assert database.execute(f"SELECT * FROM {versions}").fetchall() == [("0002",)]

    def seen(field, within=None):
        return {one[field] for run in RUNS for one in (run[within] if within else [run])}

    assert seen("status") == {"completed", "failed", "fallback", "waiting"}
    assert seen("mode") == {"plan", "observe", "shadow", "import"}
    assert seen("planned_by") == {"planner", "adapter", "host", "library", None}
    assert seen("privacy") == {"full", "stand-ins", "metadata"}
    assert seen("source", "feedback") == {"user", "model"}
    assert seen("kind", "turns") == set("plan retry replan subgoal shadow llm host answer".split())
    assert seen("correction") == {None, CLOSE}


def test_every_field_of_every_run_reads_back():
    store = Store()
    listed = list(store.runs())
    assert [run.id for run in listed] == [old["id"] for old in RUNS]
    for run, old in zip(listed, RUNS, strict=True):
        assert known_part(world.described(run), old) == old
        assert store.get(old["id"]) == run


@pytest.mark.parametrize(
    ("filters", "passes"),
    [
        ({"namespace": "branch"}, lambda run: run["namespace"] == "branch"),
        ({"status": "waiting"}, lambda run: run["status"] == "waiting"),
        ({"mode": "observe"}, lambda run: run["mode"] == "observe"),
        ({"scored": False}, lambda run: run["score"] is None),
        ({"min_score": 0.8}, lambda run: (run["score"] or 0) >= 0.8),
    ],
)
def test_old_runs_are_found_by_filters(filters, passes):
    found = [run.id for run in Store().runs(**filters)]
    assert found and found == [run["id"] for run in RUNS if passes(run)]


def test_an_imported_conversation_keeps_its_turns_in_order():
    first, second = Store().runs(mode="import")
    assert [call.tool for run in (first, second) for call in run.steps] == ["find_loan", "renew"]
    assert second.history[0].content == first.request == "What is owed on card K300?"


def test_the_curves_read_back():
    curves = Curves(Store())
    read = [{**one._asdict(), "points": curves.of(one.id)} for one in curves.trainings()]
    assert len(read) == 2
    assert known_part(json.loads(json.dumps(read)), EXPECTED["curves"]) == EXPECTED["curves"]


def without_stand_ins(recalled):
    """An entry that is worked out afresh gets other stand-ins."""
    return {
        (namespace, kind): [(one["run"], re.sub('".*?"', "", one["plan"])) for one in examples]
        for namespace, held in recalled.items()
        for kind, examples in held.items()
    }


@pytest.mark.parametrize("embedder", ["words", "another, which has no stored vectors"])
def test_the_library_holds_and_finds_the_same_successes(embedder):
    recalled = world.recalled(Library(".bdi", embeddings=Words(embedder)))
    if embedder == "words":
        assert recalled == EXPECTED["library"]
    assert without_stand_ins(recalled) == without_stand_ins(EXPECTED["library"])
    assert "renew(" in recalled[""]["found"][0]["plan"]
    assert "close(" in recalled["branch"]["found"][0]["plan"]


def test_an_agent_is_shown_an_old_success():
    planner, [example] = ScriptedModel([RENEW]), EXPECTED["library"][""]["found"]
    ask(agent("nodes", planner, Desk(), library=Library(embeddings=Words())), "Renew the loan")
    assert example["request"] in "\n".join(message.text for message in planner.prompts[0])


def test_an_old_success_is_reused_until_new_feedback_evicts_it():
    desk, library = Desk(), Library(embeddings=Words(), reuse=True)
    graph = agent("nodes", ScriptedModel(["pass"]), desk, library=library)
    assert ask(graph, "Renew the loan on card K777").planned_by == "library"
    assert desk.calls == [("find_loan", "K777"), ("renew", "loan-K777")]
    Store().feedback(EXPECTED["library"][""]["found"][0]["run"], score=0)
    assert ask(graph, "Renew the loan on card K778").planned_by == "planner"


def test_every_field_of_the_registry_reads_back():
    registry, folder = Registry(), FIXTURES / "home" / "adapters"
    records = {f"{m.version}/manifest.json": m for m in registry.manifests()}
    assert [manifest.format for manifest in records.values()] == [1, 2]
    records["rollout/00000002.json"] = registry.rollout()
    for name, record in records.items():
        old, new = json.loads((folder / name).read_text("utf-8")), record.model_dump(mode="json")
        for one in (old, new) if "style" in old else ():  # These two are sets.
            one["calibration"]["words"].sort()
            one["style"]["ends"].sort()
        assert known_part(new, old) == old


def test_the_rollout_goes_on_from_where_it_was():
    registry = Registry()
    assert (registry.live(), registry.rollout().canary.version) == ("v0001", "v0002")
    assert registry.promote("v0002").live == "v0002"
    assert registry.rollback().live == "v0001"


@pytest.mark.parametrize("version", ["v0001", "v0002"])
def test_an_adapter_reads_the_same_prompt_and_writes_the_same_plan(version):
    small = LocalPlanner("base", adapter=version, options={"device": "cpu"})
    for old, plan in zip(EXPECTED["served"][version], (CLOSE, RENEW), strict=True):
        with world.local_prompts() as prompts:
            run = ask(agent("nodes", small, Desk()), [tuple(one) for one in old["messages"]])
        assert prompts == [old["prompt"]]
        assert (run.status, run.planned_by, run.plan.to_text()) == ("completed", "adapter", plan)
        for field, value in old["turn"].items():
            # Processors round differently.
            near = pytest.approx(value, abs=0.02) if field in ("logprobs", "confidence") else value
            assert getattr(run.turns[0], field) == near, field


def test_the_cascade_trusts_the_live_adapter_with_what_its_gate_saw():
    big, desk, old = ScriptedModel([RENEW]), Desk(), EXPECTED["served"]["v0001"][0]
    graph = agent("middleware", Cascade(LocalPlanner("base"), big), desk)
    # An evaluation run never goes to the canary.
    with world.local_prompts() as prompts:
        run = ask(graph, old["messages"][0][1], bdi_evaluation=True)
    assert prompts == [old["prompt"]]
    assert (run.turns[0].adapter, run.turns[0].handover, big.prompts) == ("v0001", None, [])
    assert desk.calls == [("find_loan", "K100"), ("close", "loan-K100")]

    run = ask(graph, "Might somebody prolong my borrowing of K100?", bdi_evaluation=True)
    assert (run.turns[0].handover, run.plan.to_text()) == ("unfamiliar", RENEW)


@pytest.mark.parametrize("approved", [True, False])
@pytest.mark.parametrize("shell", SHELLS)
def test_a_paused_run_resumes_and_repeats_no_finished_write(shell, approved):
    desk, config = Desk(), {"configurable": {"thread_id": shell}}
    model = ScriptedModel(["Done."] if shell == "host" else [])
    with SqliteSaver.from_conn_string("checkpoints.db") as saver:
        graph = agent(shell, model, desk, saver)
        [pause] = graph.get_state(config).interrupts
        assert pause.value["args"] == {"loan": "loan-K100", "amount": 2.5}
        result = graph.invoke(Command(resume=approved), config)
        assert not graph.get_state(config).next
    assert desk.calls == [("charge", "loan-K100", 2.5), ("close", "loan-K100")] * approved
    assert result["bdi_run_id"] == EXPECTED["paused"][shell]
    if approved or shell != "nodes":
        assert result["messages"][-1].text == "Done."
    else:
        assert "rejected" in result["messages"][-1].text
    run = Store().get(result["bdi_run_id"])
    rest = [("charge", "ok"), ("close", "ok")] if approved else [("charge", "rejected")]
    assert [(c.tool, c.status) for c in run.steps] == [("find_loan", "ok"), ("renew", "ok"), *rest]
    assert run.finished and (run.status == "completed") == approved
    assert len(list(Store().runs())) == len(RUNS)


def test_the_fixtures_are_small_and_name_no_machine():
    contents = [file.read_bytes() for file in FIXTURES.rglob("*") if file.is_file()]
    assert sum(map(len, contents)) < 1_100_000
    for path in ("/tmp/", "/home/", "/root/", "/Users/", str(Path(__file__).parent.parent)):
        assert not any(path.encode() in content for content in contents), path
    assert {run["process"].partition("/")[0] for run in RUNS} == {"release", ""}

from pathlib import Path

import pytest

from bdi_plugin import Store
from bdi_plugin.records.target_plan import target_plan
from bdi_plugin.testing import ScriptedModel
from bdi_training.environments.desk import environment
from bdi_training.environments.desk.environment import SupportDesk
from bdi_training.evaluation.trials import in_environment
from tests.models import first, observe

DESK = SupportDesk()


@pytest.fixture
def short_splits(monkeypatch):
    """Only the first tasks of each split, because making all of them takes seconds."""
    monkeypatch.setattr(environment, "_SIZES", dict.fromkeys(environment._SIZES, 40))


def test_splits_are_seeded_varied_and_disjoint():
    splits = [{t.request for t in DESK.tasks(s)} for s in ("train", "dev", "test", "unseen")]
    assert len(set.union(*splits)) == sum(map(len, splits))
    assert {task.request for task in SupportDesk().tasks("dev")} == splits[1]
    assert {task.category for task in DESK.tasks("test")} == {
        *("no-tool", "single", "sequential", "parallel", "fork-join", "multi-turn", "clarifying")
    }


def test_success_is_judged_from_the_world(short_splits):
    tasks = first(DESK, "test", 40)
    plans = {task.request: task.reference for task in tasks}

    def wins(change):
        planner = ScriptedModel(lambda messages: change(plans[messages[-1].text]).to_text())
        return sum(trial.success for trial in in_environment(planner, DESK, tasks))

    assert wins(lambda plan: plan.canonical()) == 40
    no_tool = sum(task.category == "no-tool" for task in tasks)
    assert wins(lambda plan: plan.with_steps(plan.steps[:-1])) == no_tool


def test_observed_runs_teach_the_reference_plans(short_splits):
    observe(DESK, tasks := first(DESK, "train", 30), Store())
    taught = [(run.score, target_plan(run).canonical()) for run in Store().runs()]
    assert taught == [(1, task.reference.canonical()) for task in tasks]


def test_the_demo_goes_through_every_act(bdi, tiny, short_splits):
    ran = bdi("demo", "--base", tiny, "--minutes=0.01", "--runs=8", "--tasks=2", "--json")
    assert (ran.code, ran.json["after"]) == (1, {"success": 0, "tasks": 2})
    assert "reference solver" in ran.err and "Reason:" in ran.err and "To try next" in ran.err


def test_the_demo_leaves_a_real_home_alone(bdi, home):
    Store()
    assert "folder of its own" in bdi("demo", "--home", home).err
    assert Path(home, "store.db").exists()

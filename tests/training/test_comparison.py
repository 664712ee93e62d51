from pathlib import Path

import pytest

PLANNERS = """
from bdi_plugin.testing import ScriptedModel
from bdi_training.environments.desk.environment import SupportDesk

PLANS = {task.request: task.reference.to_text() for task in SupportDesk().tasks("test")}
right = ScriptedModel(lambda messages: PLANS[messages[-1].text])
dead = ScriptedModel(lambda _: 1 / 0)
circular = ScriptedModel(lambda _: "a = get_order(order=b.id)\\nb = get_order(order=a.id)")
"""


def test_eval_compares_any_planners_on_the_same_tasks(bdi):
    Path("rivals.py").write_text(PLANNERS)
    command = "eval rivals:circular rivals:right --env support-desk --tasks 12 --html out.html"
    old, new = bdi(*command.split(), "--json").json.values()
    assert [(one["success"], one["cycles"]) for one in (old, new)] == [(0, 1), (1, 0)]
    assert (old["p"], new["p"]) == (None, pytest.approx(2 / 2**12))
    assert (new["low"], new["high"]) == pytest.approx((12 / (12 + 1.96**2), 1), abs=1e-3)
    parallel = new["categories"]["parallel"]
    assert parallel["width"] >= 2 and parallel["parallelism"] == parallel["model_calls"] == 1
    assert (
        "rivals:circular" in Path("out.html").read_text()
        and "76% to 100%" in bdi(*command.split()).out
    )


def test_a_planner_that_never_replies_is_an_error(bdi):
    Path("rivals.py").write_text(PLANNERS)
    ran = bdi("eval", "rivals:dead", "--env=support-desk", "--tasks=2")
    assert ran.code == 2 and "ZeroDivisionError" in ran.err


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("v0009", "no adapter v0009"),
        ("", "give --base"),
        ("nowhere:model", "cannot load the planner"),
        ("base --base x --html no/such.html", "does not exist"),
    ],
)
def test_eval_checks_its_arguments_before_it_runs_anything(bdi, arguments, remedy):
    ran = bdi("eval", "--env=support-desk", *arguments.split())
    assert ran.code == 2 and remedy in ran.err

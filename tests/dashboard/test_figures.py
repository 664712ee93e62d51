"""The overview's savings and a run's timeline."""

import pytest

from bdi_dashboard.figures.savings import Savings
from bdi_dashboard.figures.timeline import timeline
from bdi_plugin import Run
from bdi_plugin.records.run import Call, PlanShape, Turn


def turn(kind, **fields):
    return Turn(kind=kind, input_tokens=90, output_tokens=10, seconds=1, **fields)


@pytest.mark.parametrize(
    ("mode", "status", "turns", "saved"),
    [
        ("plan", "completed", [turn("plan"), turn("host")], (2, 200)),
        ("plan", "completed", [turn("plan", adapter="v0001"), turn("host")], (3, 300)),
        ("plan", "fallback", [turn("plan"), turn("retry"), turn("host")], (-2, -200)),
        ("observe", "completed", [turn("host")], (0, 0)),
    ],
)
def test_savings_of_a_request_three_calls_deep(mode, status, turns, saved):
    run = Run(mode=mode, status=status, turns=turns, shape=PlanShape(depth=3))
    assert Savings([], None).of(run)[:2] == saved


def test_a_host_turn_follows_the_calls_whose_results_it_read():
    steps = [Call(tool=tool, started=at, seconds=0.5) for tool, at in (("a", 102.5), ("b", 105.5))]
    run = Run(created=100, steps=steps, turns=[turn("host") for _ in range(3)], answer="Done.")
    bars, length = timeline(run)
    assert [(bar.name.strip(), bar.start) for bar in bars] == [
        ("model: host", 0),
        ("a", 2.5),
        ("model: host", 3),
        ("b", 5.5),
        ("model: host", 6),
    ]
    assert length == 7

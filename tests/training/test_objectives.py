"""Each advantage, loss and reward against a case that is worked out here."""

import math
import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bdi_plugin import Plan, Run
from bdi_plugin.records.run import Call, Finding, PlanShape, Turn
from bdi_training.methods.rewards import RewardWeights, htdag_reward, training_reward
from bdi_training.methods.self_voting import collapse, extremes
from bdi_training.methods.srl import step_reward
from bdi_training.optim import objectives
from bdi_training.optim.curriculum import Curriculum
from bdi_training.optim.progress import TrainState
from bdi_training.optim.samples import Sample


def logs(*rows):
    return torch.tensor(rows).log()


def test_advantages_are_standardised_within_a_group():
    # The mean is 1/4 and the sample's deviation 1/2.
    assert objectives.advantages([1, 0, 0, 0]) == pytest.approx([1.5, -0.5, -0.5, -0.5], abs=1e-3)
    assert objectives.advantages([0.1] * 3) == [0, 0, 0]


def test_every_turn_gets_its_episode_s_advantage_and_episodes_weigh_the_same():
    turn = Sample((1,), (2,))
    samples = objectives.credited([[turn] * 3, [turn]], [1, 0], weight=0.5)
    assert [s.advantage for s in samples] == pytest.approx([0.707] * 3 + [-0.707], abs=1e-3)
    assert [s.weight for s in samples] == pytest.approx([1 / 12] * 3 + [1 / 4])
    assert objectives.credited([[turn], [turn]], [1, 1], 1) == []


def test_the_ratio_is_clipped_only_where_that_lowers_the_objective():
    ratio, advantage = torch.tensor([1.5, 1.5, 0.5, 0.5]), torch.tensor([2, -2, 2, -2])
    assert objectives.clipped(ratio, advantage, 0.2).tolist() == pytest.approx([-2.4, 3, -1, 1.6])


def test_the_kl_estimate():
    estimate = objectives.kl_estimate(logs(0.5, 0.25), logs(0.25, 0.25))
    assert estimate.tolist() == pytest.approx([0.5 - math.log(0.5) - 1, 0])


def test_divergences_have_a_bucket_for_the_other_tokens():
    student, teacher = logs([0.5, 0.25]), logs([0.25, 0.25])
    # With the rest, (1/2, 1/4, 1/4) against (1/4, 1/4, 1/2), whose middle is (3/8, 1/4, 3/8).
    expected = {
        "reverse-kl": 0.5 * math.log(2) + 0.25 * math.log(1 / 2),
        "jensen-shannon": 0.5 * math.log(4 / 3) + 0.25 * math.log(2 / 3),
    }
    found = {kind: float(objectives.divergence(student, teacher, kind)) for kind in expected}
    assert found == pytest.approx(expected, abs=1e-6)


def test_only_the_forward_kl_corrects_a_student_that_is_sure_and_wrong():
    def pull(kind):
        logits = torch.tensor([[10.0, 0.0, 0.0]], dtype=torch.float64, requires_grad=True)
        objectives.divergence(logits.log_softmax(1)[:, :2], logs([0.05, 0.9]), kind).backward()
        return -float(logits.grad[0, 1])

    assert pull("forward-kl") == pytest.approx(0.9, abs=1e-3)
    assert pull("jensen-shannon") < 0.01 and pull("reverse-kl") < 0.01


@pytest.mark.parametrize(
    ("done", "written", "reward"),
    [
        (0, "s1 = a(x=1, y=2)\n", 1),
        (0, "# Either is ready.\ns1 = b(x=3)\n", 1),
        (0, "s9 = a(y=2, x=1)\n", 1),
        (0, "s1 = b(x=4)\n", 5 / 6),
        (0, "s1 = b(x=3)", 0.5),
        (2, "s3 = c(z=s1)", 1),
        (2, "s3 = c(z=s1)\n", 0.5),
        (0, "pass", 0),
        (0, "s1 = b(x=", -1),
        (0, "# Only reasoning", -1),
    ],
)
def test_srl_rewards_the_likeness_to_any_ready_step(done, written, reward):
    expert = Plan.parse("s1 = a(x=1, y=2)\ns2 = b(x=3)\ns3 = c(z=s1)")
    assert step_reward(expert, done, written) == pytest.approx(reward)
    assert step_reward(expert, 0, "s1 = c(z=s1)\n") < 0.6


def test_ttrl_learns_from_a_rare_winner():
    assert extremes([0, 0, 0, 1, 0, 0, 0], 4) == [0, 1, 6, 3]


def test_ttrl_notices_a_collapse_and_an_end():
    varied = [(0.5, 0.3)] * 5
    assert collapse(varied * 2) is None
    assert "collapsing" in collapse([*varied, *[(0.9, 1)] * 5])
    assert "all agree" in collapse([*varied, *[(1, 0.3)] * 5])


def run_of(levels=1, beside=0.0, calls=1, seconds=0.0, codes=(), splits=()):
    first = Turn(kind="plan", problems=[Finding(code=code) for code in codes])
    parts = [Turn(kind="subgoal", subgoal="s1", accepted=True, output=text) for text in splits]
    return Run(
        shape=PlanShape(levels=levels, parallelism=beside),
        turns=[first, *parts, *[Turn(kind="retry")] * (calls - 1 - len(parts))],
        steps=[Call(tool="t", seconds=seconds)],
    )


def test_the_htdag_reward():
    def reward(run, success=True, unneeded=0, **weights):
        return round(htdag_reward(run, success, unneeded, RewardWeights(**weights)), 6)

    assert reward(run_of(levels=2, beside=0.3)) == 2  # 1 + 0.5 + 0.3 + 0.2 + 0.2, clipped.
    assert reward(run_of(levels=2, beside=0.3), success=False) == 0.2
    assert reward(run_of(levels=6, calls=16, seconds=21), unneeded=5) == -0.3
    lone = run_of(5, 0.2, 11, 15, ["cycle"], ["s1 = a()", "s1 = a()\ns2 = b()"])
    assert reward(lone) == round(1 + 0 + 0.2 + 0.1 + 0.1 - 0.5 - 0.3 - 0.02, 6)
    assert reward(run_of(codes=["unknown_tool"]), depth_1=0) == 0.4


RUNS = st.builds(
    run_of,
    st.integers(1, 7),
    st.floats(0, 1),
    st.integers(1, 20),
    st.floats(0, 30),
    st.sets(st.sampled_from(["cycle", "syntax"])),
)


@given(RUNS, RUNS, st.floats(0, 0.99), st.integers(0, 9))
def test_in_training_a_success_always_outranks_a_failure(won, lost, score, unneeded):
    assert training_reward(won, 1, unneeded, RewardWeights()) > training_reward(
        lost, score, 0, RewardWeights()
    )


def test_the_curriculum_starts_simple_and_leans_toward_failures():
    curriculum, rng = (
        Curriculum(range(100, 200), float, lambda n: "ab"[n % 2], {}),
        random.Random(0),
    )
    assert max(curriculum.draw(40, 0, rng)) < 160 <= max(curriculum.draw(40, 0.9, rng))
    for _ in range(9):
        curriculum.note(0, 1)
    assert 0 < sum(n % 2 == 0 for n in curriculum.draw(200, 1, rng)) < 50


def test_the_best_weights_are_kept_only_after_a_real_fall():
    reached = TrainState()
    for step, wins in enumerate([10, 20, 19]):
        reached.note_check([n < wins for n in range(25)], {"step": step})
    assert (reached.has_fallen, reached.checks_without_gain) == (False, 1)
    reached.note_check([n < 12 for n in range(25)], {"step": 3})
    assert (reached.has_fallen, reached.best) == (True, {"step": 1})

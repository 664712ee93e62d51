"""Sampling until a task is solved, with no failure repeated."""

import random
from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bdi_adapters.backend import Request
from bdi_adapters.prompt_format import PromptFormat
from bdi_plugin import Limits
from bdi_training.optim.decoders import LocalDecoder
from bdi_training.optim.policy import LoraPolicy
from bdi_training.optim.rollouts import Sampler
from bdi_training.optim.samples import Sample, SampledTurn
from bdi_training.optim.search import avoiding, until_solved
from tests.training.rooms import REQUESTS, furnish
from tests.training.test_objectives import logs


def attempt(*turns, score=0):
    return SimpleNamespace(turns=turns, score=score)


def line(opening, tokens, chances):
    sample = Sample((), tokens, tuple(logs(*chances).tolist()))
    return SampledTurn(Request([], 8, opening=opening), "", False, sample)


@given(st.lists(st.integers(0, 30), max_size=6), st.integers(1, 20))
def test_a_group_ends_with_the_round_of_its_first_success(needed, most):
    def play(wanted):
        return [attempt("line", score=int(len(failed) >= task)) for task, failed in wanted]

    for task, group in zip(needed, until_solved(needed, most, play), strict=True):
        failures = sum(not one.score for one in group)
        assert [one.score for one in group] == sorted(one.score for one in group)
        assert min(task, most) <= failures <= len(group) <= most
        assert group[-1].score or len(group) == most
        assert len(group) - failures <= failures // 4 + 1


def test_a_task_for_which_nothing_was_written_is_not_tried_again():
    assert len(until_solved(["too long"], 8, lambda wanted: [attempt() for _ in wanted])[0]) == 1


def test_a_start_keeps_the_chance_of_the_episodes_that_have_not_failed():
    first = line("a", (1, 2), (0.5, 0.8))
    failed = attempt(first, line("b", (3,), (0.75,)))
    other = attempt(line("a", (1, 4), (0.5, 0.1)))

    def discounts(opening):
        return dict(avoiding(Request([], 8, opening=opening), [failed, failed, other]).discounts)

    expected = {(1,): 1 - 0.8 * 0.75 - 0.1, (1, 2): 1 - 0.75, (1, 4): 0}
    assert discounts("a") == pytest.approx(expected, abs=1e-6)
    assert discounts("b") == pytest.approx({(3,): 0}, abs=1e-6) and discounts("c") == {}


def test_the_decoder_repeats_no_failure_and_reports_the_policy_s_own_logprobs(wavering):
    policy = LoraPolicy(wavering, None, None, 4, "cpu")
    sampler = Sampler(LocalDecoder(policy), policy.tokens, PromptFormat(), 3, Limits())
    sampler.refresh()
    request, rng = Request([], 3, 1.0, opening=f"User: {REQUESTS[0]}\n"), random.Random(0)

    def sampled(failures):
        asked = avoiding(request, [attempt(one) for one in failures])
        seeded = [asked._replace(seed=rng.getrandbits(32)) for _ in range(60)]
        return sampler.sample_outside_episodes(seeded)

    by_text = {one.text: one for one in sampled([])}
    (likeliest, often), (second, _) = Counter(one.text for one in sampled([])).most_common(2)
    again = sampled([by_text[likeliest]])
    assert often > 15 and likeliest not in {one.text for one in again}
    found = next(one for one in again if one.text == second)
    assert found.sample.logprobs == pytest.approx(by_text[second].sample.logprobs, abs=0.05)


@pytest.mark.parametrize(
    ("method", "cause"), [("ttrl", "has no scores"), ("srl", "only on transcripts")]
)
def test_a_method_that_cannot_search_says_why(bdi, undecided, home, method, cause):
    furnish(undecided, home)
    ran = bdi("train", method, "--base", undecided, "--set=search=true")
    assert ran.code == 2 and cause in ran.err

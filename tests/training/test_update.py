"""The update that reads shared tokens once, against plain passes and against TRL."""

import random
from dataclasses import replace

import pytest
import torch
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils.rnn import pad_sequence
from trl import GRPOConfig, GRPOTrainer

from bdi_adapters.backend import Request
from bdi_adapters.grammar import GrammarState
from bdi_adapters.prompt_format import PromptFormat
from bdi_plugin import Limits
from bdi_training.optim.decoders import LocalDecoder
from bdi_training.optim.objectives import credited
from bdi_training.optim.policy import LoraPolicy
from bdi_training.optim.rollouts import Sampler
from bdi_training.optim.samples import Sample, by_token, in_doubt
from bdi_training.optim.trees import Tree, forests
from bdi_training.optim.update import Objective, backward
from tests.models import make_tiny

PROMPT = tuple(range(100, 120))
COMPLETIONS = [(5, 6, 7, 8), (5, 6, 9), (5, 6, 7, 8), (11, 12, 13, 14, 15)]


def other_weights(policy):
    return {name: 0.05 * torch.randn_like(w) for name, w in policy.trainable.items()}


def adapted(base):
    torch.manual_seed(0)
    policy = LoraPolicy(base, None, None, 4, "cpu")
    policy.load(other_weights(policy))
    return policy


@pytest.fixture
def policy(tiny):
    return adapted(tiny)


def plain(policy, prompt, tokens):
    """The distribution before each token, from an ordinary pass."""
    logits = policy.model(torch.tensor([prompt + tokens])).logits[0]
    return logits[len(prompt) - 1 : -1].log_softmax(1)


def chosen(policy, prompt, tokens):
    return plain(policy, prompt, tokens)[range(len(tokens)), tokens]


def gradient(policy):
    flat = torch.cat([weight.grad.flatten() for weight in policy.trainable.values()])
    policy.model.zero_grad()
    assert flat.norm() > 1e-3
    return flat


def assert_same(first, second):
    assert (first - second).norm() < 1e-4 * second.norm()


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6), min_size=1, max_size=8))
def test_a_tree_holds_each_prefix_once(sequences):
    tree = Tree(sequences)
    assert [[tree.nodes[node][1] for node in path] for path in tree.paths] == sequences
    assert len(tree.nodes) == len({tuple(s[: n + 1]) for s in sequences for n in range(len(s))})


def test_a_group_stays_in_one_tree_and_strangers_are_spread_over_several():
    group = [Sample(tuple(range(400)), (n,) * 50) for n in range(8)]
    assert list(forests(group)) == [group]
    assert [len(some) for some in forests(Sample((n,) * 200, (1,)) for n in range(4))] == [2, 2]


@pytest.mark.parametrize(("kind", "settings"), [("llama", {}), ("mistral", {"sliding_window": 8})])
def test_the_supervised_loss_is_the_mean_over_tokens(tiny, tmp_path, kind, settings):
    policy = adapted(make_tiny(tmp_path / "model", kind, **settings))
    pairs = [(PROMPT[: 20 - n], tokens) for n, tokens in enumerate(COMPLETIONS)]
    figures = backward(policy, by_token([Sample(*pair) for pair in pairs]), Objective())
    ours = gradient(policy)
    (loss := -torch.cat([chosen(policy, *pair) for pair in pairs]).mean()).backward()
    assert figures["loss"] == pytest.approx(loss.item(), abs=1e-4)
    assert_same(ours, gradient(policy))


@pytest.mark.parametrize("least", [1, 4, 8])
def test_only_the_tokens_in_doubt_have_a_gradient_and_they_keep_their_weight(policy, least):
    tokens = (11, 12, 13, 14, 15)
    now = chosen(policy, PROMPT, tokens)
    old = (now[0].item(), -0.001, now[2].item(), 0.0, -0.001)
    (-(now[0] + now[2]) / max(5, least)).backward()
    expected = gradient(policy)
    cut = in_doubt(Sample(PROMPT, tokens, old), least)
    backward(policy, [cut], Objective(least_tokens=least))
    assert cut.tokens == tokens[:3]
    assert_same(gradient(policy), expected)


def test_a_teacher_may_dispute_a_token_that_the_student_is_sure_of():
    sure = Sample(PROMPT, (5, 6), (0.0, 0.0))
    assert in_doubt(sure, 1).tokens == ()
    assert in_doubt(replace(sure, distil=1), 1).tokens == (5, 6)


def test_the_gradient_is_that_of_trl_s_grpo_trainer(policy, tmp_path):
    reference = other_weights(policy)
    with policy.using_weights(reference):
        before = [chosen(policy, PROMPT, tokens) for tokens in COMPLETIONS]
    # Sampled by a somewhat different policy, so that some ratios are clipped.
    old = [chosen(policy, PROMPT, t).detach() + 0.3 * torch.randn(len(t)) for t in COMPLETIONS]
    turns = [[Sample(PROMPT, t, tuple(o.tolist()))] for t, o in zip(COMPLETIONS, old, strict=True)]
    samples = credited(turns, [1, 0, 1, 0.25], 1)
    figures = backward(policy, samples, Objective(beta=0.1, reference=reference))
    ours = gradient(policy)

    config = GRPOConfig(
        str(tmp_path),
        loss_type="grpo",
        use_bias_correction_kl=False,
        num_generations=4,
        use_cpu=True,
        bf16=False,
        activation_checkpointing=False,
        report_to=[],
    )
    prompts = Dataset.from_dict({"prompt": ["unused"]})
    stock = GRPOTrainer(
        policy.model, lambda **_: [], config, prompts, processing_class=policy.tokens.tokenizer
    )
    stock.beta, stock.current_gradient_accumulation_steps = 0.1, 1
    ids = pad_sequence([torch.tensor(tokens) for tokens in COMPLETIONS], batch_first=True)
    batch = {
        "prompt_ids": torch.tensor([PROMPT] * 4),
        "prompt_mask": torch.ones(4, len(PROMPT), dtype=torch.long),
        "completion_ids": ids,
        "completion_mask": (ids > 0).long(),
        "advantages": torch.tensor([sample.advantage for sample in samples]),
        "old_per_token_logps": pad_sequence(old, batch_first=True),
        "ref_per_token_logps": pad_sequence(before, batch_first=True),
    }
    (loss := stock.compute_loss(policy.model, batch)).backward()
    assert figures["loss"] == pytest.approx(loss.item(), abs=1e-4)
    assert_same(ours, gradient(policy))


def test_the_sdpo_loss_is_the_teacher_s_view_of_the_student_s_tokens(policy):
    teacher, richer, tokens = other_weights(policy), (*PROMPT, 30, 31), COMPLETIONS[0]
    with policy.using_weights(teacher):
        theirs = plain(policy, richer, tokens).exp()
    # As if each token had been a third as likely when it was sampled: the weight stops at 2.
    old = tuple((chosen(policy, PROMPT, tokens) - torch.tensor(3).log()).tolist())
    sample = Sample(PROMPT, tokens, old, advantage=0, teacher=richer, distil=0.5)
    unshown = replace(sample, tokens=COMPLETIONS[2][:3], teacher=None, distil=0)
    objective = Objective(teacher=teacher, top_k=5, divergence="reverse-kl")
    figures = backward(policy, [sample, unshown], objective)
    ours = gradient(policy)

    p, top = plain(policy, PROMPT, tokens).exp().topk(5)
    p, q = (torch.cat([x, 1 - x.sum(1, keepdim=True)], 1) for x in (p, theirs.gather(1, top)))
    (loss := 0.5 * 2 * (p * (p / q).log()).sum(1).mean()).backward()
    assert figures["loss"] == pytest.approx(loss.item(), rel=1e-3)
    assert (ours - gradient(policy)).norm() < 1e-2 * ours.norm()


def test_a_teacher_may_be_heeded_only_where_it_is_better(policy):
    teacher, richer, tokens = other_weights(policy), (*PROMPT, 30, 31), tuple(range(5, 21))
    with policy.using_weights(teacher):
        theirs = chosen(policy, richer, tokens)
    better = tuple((theirs > chosen(policy, PROMPT, tokens)).nonzero().flatten().tolist())
    assert 0 < len(better) < len(tokens)
    sample = Sample(PROMPT, tokens, advantage=0, teacher=richer, distil=1)
    backward(policy, [replace(sample, learned=better)], Objective(teacher=teacher))
    expected = gradient(policy)
    backward(policy, [sample], Objective(teacher=teacher, where_better=True))
    assert_same(gradient(policy), expected)


def test_the_update_sees_the_grammar_that_the_sampler_did(wordy, shop):
    policy = adapted(wordy)
    sampler = Sampler(LocalDecoder(policy), policy.tokens, PromptFormat(), 24, Limits())
    policy.load(other_weights(policy))  # The decoder follows the weights.
    language = GrammarState(shop.catalog, opening=False)
    request = Request([{"role": "user", "content": "Hi"}], 24, 1.0, language)
    rng = random.Random(0)
    asked = [request._replace(seed=rng.getrandbits(32)) for _ in range(6)]
    sampler.refresh()
    samples = [sampled.sample for sampled in sampler.sample_outside_episodes(asked)]
    choices = [policy.choices(sample) for sample in samples]
    made = [(s, at) for s, some in zip(samples, choices, strict=True) for at in some]
    reading = policy.read(samples, choices)
    found = reading.logprobs[reading.rows, [s.tokens[at] for s, at in made]]
    assert found.tolist() == pytest.approx([s.logprobs[at] for s, at in made], abs=0.05)
    forced = [
        logprob
        for sample, some in zip(samples, choices, strict=True)
        for at, logprob in enumerate(sample.logprobs)
        if at not in some
    ]
    assert set(forced) == {0}
    # Decoded together or alone, a seed gives the same sample.
    assert [sampler.sample_outside_episodes([one])[0].sample.tokens for one in asked] == [
        s.tokens for s in samples
    ]
    assert len({sample.tokens for sample in samples}) > 1

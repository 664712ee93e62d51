"""Lines from a tiny random model: under their grammar, with a kept cache, and with drafts."""

import math
from unittest.mock import Mock

import pytest
import torch
from transformers import AutoModelForCausalLM

from bdi_adapters.backend import Request, Weights
from bdi_adapters.decoding.engine import Engine
from bdi_adapters.decoding.kept import KeptPrefixes
from bdi_adapters.decoding.packed import can_pack
from bdi_adapters.line_grammar import LineGrammar, line_grammar
from bdi_adapters.tokens import tokens_of
from bdi_plugin.extend import BDIError, Thread
from bdi_plugin.records.thread import Exchange
from bdi_plugin.transcripts.builder import Transcript
from bdi_plugin.transcripts.lines import UnusableLineError, read_line
from bdi_training.optim import forward, policy
from bdi_training.optim.fused.model import FusedModel
from bdi_training.optim.recomputation import recompute_long_samples
from bdi_training.optim.samples import Sample
from bdi_training.optim.update import Objective, backward
from tests.conversations.florist import learned, thread


def requests(seed, temperature=0.0):
    whole = thread(seed)
    for at, turn in enumerate(whole.exchanges):
        so_far = Thread((*whole.exchanges[:at], Exchange(turn.request)))
        transcript = Transcript(so_far, learned(), unfinished=True)
        grammar = line_grammar(transcript.scope)
        yield Request([], 24, temperature, grammar, seed, transcript.prompt()), transcript.scope


def test_the_cache_the_drafts_and_the_batch_change_no_line(tiny):
    asked = [request for seed in range(4) for request, _ in requests(seed)]
    plain = Engine(Weights(tiny), drafts=False, cache_megabytes=0)
    wanted = [plain.complete(request).result() for request in asked]
    engine = Engine(Weights(tiny))
    one_by_one = [engine.complete(request).result() for request in asked * 2]
    together = [future.result() for future in engine.complete_all(asked)]
    for made, right in zip(one_by_one + together, wanted * 3, strict=True):
        assert made.token_ids == right.token_ids
        assert made.logprobs == pytest.approx(right.logprobs, abs=1e-3)


def test_an_empty_prompt_is_refused_and_its_neighbour_is_not(tiny, monkeypatch):
    engine, pay = Engine(Weights(tiny)), Request([], 24, 0, LineGrammar('start: "pay\\n"'))
    monkeypatch.setattr(engine.tokens, "start", [])
    empty, whole = engine.complete_all([pay, pay._replace(opening="User: Yes.\n")])
    with pytest.raises(BDIError, match="the prompt is empty"):
        empty.result()
    assert whole.result().text == "pay\n"


@pytest.mark.parametrize(("tenants", "readings"), [("aaa", 1), ("aba", 2)])
def test_turns_that_are_asked_together_read_their_history_once(
    tiny, monkeypatch, tenants, readings
):
    engine, history = Engine(Weights(tiny), cache_megabytes=0), "User: Roses, please.\n" * 30
    pay = Request([], 24, 0, LineGrammar('start: "pay\\n"'))
    asked = [
        pay._replace(opening=history + "done\n" * turn, namespace=tenant)
        for turn, tenant in enumerate(tenants)
    ]
    forward = engine._batch.model
    monkeypatch.setattr(
        engine._batch, "model", counted := Mock(wraps=forward, device=forward.device)
    )
    assert [future.result().text for future in engine.complete_all(asked)] == ["pay\n"] * 3
    read = sum(call.args[0].tokens.numel() for call in counted.call_args_list)
    assert read // len(tokens_of(tiny).prompt([], history)) == readings


@pytest.mark.parametrize(("following", "saved"), [('"done"', True), ('"pay" | "think"', False)])
def test_the_next_line_starts_from_this_lines_last_pass(tiny, monkeypatch, following, saved):
    engine, plain = Engine(Weights(tiny)), Engine(Weights(tiny), drafts=False, cache_megabytes=0)
    first = Request([], 24, 0, LineGrammar('start: "pay\\n"'), opening="User: Yes.\n")
    grammar = LineGrammar(f'start: ({following}) "\\n"')
    second = first._replace(language=grammar, opening="User: Yes.\npay\n")
    third = first._replace(opening=second.opening + "done\nUser: Again.\n")
    engine.complete(first).result()
    passes, forward = [], engine._batch.model
    monkeypatch.setattr(
        engine._batch, "model", counted := Mock(wraps=forward, device=forward.device)
    )
    for request in (second, third):
        made, right = (one.complete(request).result() for one in (engine, plain))
        assert made.token_ids == right.token_ids
        assert math.log(made.confidence) == pytest.approx(math.log(right.confidence), abs=1e-2)
        passes.append(counted.call_count)
    assert (passes[0] == 0) == saved and passes[1] > passes[0]


def test_the_grammar_allows_no_unknown_tool_and_no_made_up_order(tiny):
    engine, tools = Engine(Weights(tiny)), set()
    for request, scope in (pair for seed in range(30) for pair in requests(seed, 3.0)):
        line = engine.complete(request).result().text.strip()
        tools.add(line.partition(" ")[0])
        if line.startswith("pay order") and not line.endswith("?"):
            assert read_line(line, scope, lambda target, _: target.value)[1]["order_id"][0] == "O"
    assert tools == {"flowers", "reserve", "pay", "think", "done", "?"}
    with pytest.raises(UnusableLineError):
        read_line("pay order O-1", scope, lambda target, _: target.value)


def test_kept_prefixes_stay_with_their_owner_and_within_their_limit():
    kept, layers = KeptPrefixes(100), {0: torch.zeros(10)}
    kept.keep("a", [1, 2, 3], layers)
    assert (kept.longest("a", [1, 2, 9])[0], kept.longest("b", [1, 2, 3])[0]) == (2, 0)
    kept.keep("a", [4], layers)
    kept.keep("a", [5], layers)
    assert [kept.longest("a", [token])[0] for token in (1, 4, 5)] == [0, 1, 1]


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("length", [40, 900, 1500])
def test_the_fused_layers_give_the_gradient_of_autograd(tiny, monkeypatch, bfloat16, length):
    """Longer samples recompute their attention weights, and then their lower layer too."""
    monkeypatch.setattr(forward, "has_fast_bfloat16", lambda: bfloat16)
    sample = Sample((1,), tuple(range(50, 50 + length)), learned=(5, 6, length - 1))

    def gradient(fused):
        torch.manual_seed(0)
        model = policy.LoraPolicy(tiny, None, None, 4, "cpu", fused)
        assert isinstance(model._logits, FusedModel) == (fused and can_pack())
        model.load({name: torch.randn_like(one) / 20 for name, one in model.trainable.items()})
        backward(model, [sample], Objective())
        return torch.cat([weight.grad.flatten() for weight in model.trainable.values()])

    least = 0.98 if bfloat16 else 0.9999
    assert torch.cosine_similarity(gradient(True), gradient(False), 0) > least


def test_a_long_sample_keeps_fewer_activations_and_has_the_same_gradient(tiny):
    def trained(kept_tokens):
        torch.manual_seed(0)
        model, saved = policy.LoraPolicy(tiny, None, None, 4, "cpu"), []
        recompute_long_samples(model.model, kept_tokens)
        with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
            backward(model, [Sample((1,), tuple(range(50, 90)), learned=(5, 30))], Objective())
        return len(saved), torch.cat([w.grad.flatten() for w in model.trainable.values()])

    (whole, gradient), (some, partly), (none, recomputed) = map(trained, (40, 20, 1))
    assert whole > some > none
    torch.testing.assert_close([partly, recomputed], [gradient, gradient])


def test_two_lanes_give_the_gradient_of_one(tiny):
    samples = [Sample((n,), tuple(range(50, 60 + 9 * n)), learned=(5, 6)) for n in (1, 2, 3)]
    model, threads = policy.LoraPolicy(tiny, None, None, 4, "cpu"), torch.get_num_threads()

    def gradient(in_lanes):
        model.model.zero_grad()
        loss = backward(model, samples, Objective(in_lanes=in_lanes))["loss"]
        return loss, torch.cat([weight.grad.flatten() for weight in model.trainable.values()])

    torch.set_num_threads(2)
    try:
        torch.testing.assert_close(gradient(True), gradient(False), rtol=1e-3, atol=1e-6)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(threads)


def test_a_line_s_confidence_counts_the_tokens_that_the_grammar_forced(tiny):
    engine, model = Engine(Weights(tiny)), AutoModelForCausalLM.from_pretrained(tiny)
    for request, _ in requests(0, 3.0):
        made = engine.complete(request).result()
        prompt = tokens_of(tiny, None).prompt([], request.opening)
        with torch.no_grad():
            logits = model(torch.tensor([[*prompt, *made.token_ids]])).logits[0, len(prompt) - 1 :]
        free = logits.log_softmax(1)[range(len(made.token_ids)), made.token_ids].sum()
        assert math.log(made.confidence) == pytest.approx(float(free), abs=1e-2)


def test_a_cancelled_request_stops_and_the_others_go_on(tiny):
    engine, digits = Engine(Weights(tiny)), LineGrammar('start: /[0-9]+/ "never"{900}')
    endless, cold = engine.complete_all(
        [Request([], 900, 0, digits, opening="Hi"), Request([], 3, 1e-50, opening="Hello")]
    )
    assert endless.cancel() and cold.result().token_ids
    assert len(engine._batch.active) == 0

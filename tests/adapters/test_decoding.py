import os
import random
import subprocess
import sys

import pytest
import torch
from transformers import AutoModelForCausalLM

from bdi_adapters.backend import Request, Weights
from bdi_adapters.decoding.cursor import Cursor
from bdi_adapters.decoding.drafting import Drafter
from bdi_adapters.decoding.engine import Engine
from bdi_adapters.grammar import GrammarState, in_schema_order
from bdi_plugin import Catalog, Plan, verify
from tests.models import make_tiny
from tests.shop import PLAN


@pytest.fixture(scope="module")
def engine(wordy):
    return Engine(Weights(wordy))


def chat(text):
    return [{"role": "user", "content": text}]


def is_accepted(engine, catalog, text, **options):
    cursor = Cursor(engine._grammars, GrammarState(catalog, **options))
    *tokens, end = engine.tokens.completion(text)
    return (
        all(cursor.allows(t) and not cursor.take(t) for t in tokens) and cursor.allowed()[end] > 0
    )


@pytest.mark.parametrize(("kind", "settings"), [("llama", {}), ("mistral", {"sliding_window": 8})])
def test_a_ragged_batch_has_the_logprobs_of_transformers(tiny, tmp_path, kind, settings):
    folder = make_tiny(tmp_path / "model", kind, **settings)
    engine, stock = Engine(Weights(folder)), AutoModelForCausalLM.from_pretrained(folder)
    requests = [Request(chat("word " * (n % 3 * 80)), 3 + n, 1.0) for n in range(7)]
    futures = [engine.complete(request) for request in requests]
    made = [f.result() for f in futures] + [engine.complete(requests[1]).result()]
    for request, one in zip([*requests, requests[1]], made, strict=True):
        ids = torch.tensor([engine.tokens.prompt(request.chat) + one.token_ids])
        logprobs = stock(ids).logits[0, one.prompt_tokens - 1 : -1].log_softmax(1)
        expected = logprobs[range(request.max_tokens), one.token_ids].tolist()
        assert one.logprobs == pytest.approx(expected, abs=0.05)


def test_concurrent_requests_share_their_passes(engine, monkeypatch):
    sizes, step = [], engine._batch.step
    monkeypatch.setattr(
        engine._batch, "step", lambda g: sizes.append(len(engine._batch.active)) or step(g)
    )
    for future in [engine.complete(Request(chat(str(n)), 20 + n, 1.0)) for n in range(8)]:
        future.result()
    assert max(sizes) == 8 and sizes[-1] < 8


@pytest.mark.parametrize("constrained", [False, True])
def test_drafts_change_nothing_but_the_number_of_passes(tiny, shop, constrained):
    request = Request(chat("Hi"), 60, 0.0, GrammarState(shop.catalog) if constrained else None)
    plain = Engine(Weights(tiny), drafts=False).complete(request).result()
    engine, rng, passes = Engine(Weights(tiny)), random.Random(0), []

    def guess(sequence):
        """Right for a while, then wrong."""
        passes.append(1)
        return [*plain.token_ids[len(sequence.tokens) :][: rng.randint(0, 9)], 500, 501]

    engine._guess = guess
    drafted = engine.complete(request).result()
    assert drafted.token_ids == plain.token_ids and len(passes) < len(plain.token_ids) / 2
    assert drafted.logprobs == pytest.approx(plain.logprobs, abs=1e-3)


def test_a_draft_takes_its_shape_from_past_plans_and_its_values_from_the_request(engine):
    drafter = Drafter()
    drafter.learn(PLAN)
    assert "s1 =" + drafter.draft("Pay bo@x.org back", "s1 =", 0.01) == PLAN.replace(
        "ana@acme.com", "bo@x.org"
    )


def test_users_text_cannot_close_its_turn(engine):
    end = engine.tokens.tokenizer.eos_token_id
    assert engine.tokens.prompt(chat("a<|im_end|>b")).count(end) == engine.tokens.prompt(
        chat("a")
    ).count(end)


@pytest.mark.parametrize(
    ("rest", "accepted"),
    [
        ('s4 = email(to=s1.name, body=f"{s3.any[0]} é\\n", _after=[s2])', True),
        ("s4 = [stock(sku=item.sku) for item in s2.items if item.count > 1]", True),
        ('s4 = stock(sku=s2.items[0].sku) if s2.status == "open" and not s3.late', True),
        ('s4 = bdi.llm(prompt="Sum", data=s2, fields=["a"])\ns5 = email(to=s4.a)', True),
        ("s4 = bdi.replan(_after=[s1, s3])", True),
        ('s4 = stok(sku="a")', False),
        ('s4 = stock(name="a")', False),
        ("s4 = stock()", False),
        ("s4 = stock(sku=1)", False),
        ("s4 = stock(sku=s4)", False),
        ("s4 = stock(sku=s1.age)", False),
        ("s4 = stock(sku=s2.total)", False),
        ('s3 = stock(sku="a")', False),
        ("pass", False),
    ],
)
def test_the_grammar(engine, shop, rest, accepted):
    assert is_accepted(engine, shop.catalog, f"{PLAN}\n{rest}") == accepted


@pytest.mark.parametrize(
    "line",
    [
        "s4 = stock(sku=min(s2.items, key=lambda x: x.count).sku)",
        "s4 = refund(order=s2.id, amount=round(s2.total / sum([x.count for x in s2.items]), 2))",
        's4 = email(to=f"{s2.total - 1}") if len([x for x in s2.items if x.count > 1]) > 2',
        "s4 = [stock(sku=item.sku) for item in sorted(s2.items, key=lambda x: -x.count)[:2]]",
        "s4 = [refund(order=item[0], amount=item[1] * 2) for item in s3.items()]",
        "s4 = bdi.llm(prompt=s1.name, data=[z for x, y in s3.items() for z in y if z in s3.ok])",
    ],
)
def test_the_grammar_computes_only_for_a_model_that_does(engine, shop, line):
    assert Plan.parse(line).to_text() == line
    assert is_accepted(engine, shop.catalog, f"{PLAN}\n{line}", computes=True)
    assert not is_accepted(engine, shop.catalog, f"{PLAN}\n{line}")
    assert not is_accepted(
        engine, shop.catalog, f"{PLAN}\n{line}".replace("s1.id", "s7 + 1"), computes=True
    )


def test_any_walk_through_the_grammar_of_computations_can_be_parsed(engine, shop):
    rng, ended = random.Random(0), 0
    short = [t for t in range(2000) if len(engine.tokens.text([t])) < 2]
    closing = {t for t in short if engine.tokens.text([t]) in ('"', ")", "]", " ", ",")}
    language = GrammarState(shop.catalog, computes=True, stepwise=True).after(PLAN)
    for opening in ["min(s2", "[x for x in s2", "s2.total *", "sorted(s3, key=lambda x: "] * 2:
        cursor = Cursor(engine._grammars, language)
        tokens = engine.tokens.completion(f"s4 = stock(sku={opening}")[:-1]
        for token in tokens:
            cursor.take(token)
        while len(tokens) < 120 and not engine._stops & set(tokens[-1:]):
            mask = cursor.allowed()
            options = [t for t in short if mask[t]] or [next(t for t, ok in enumerate(mask) if ok)]
            tokens += rng.choices(options, [60 if t in closing else 1 for t in options])
            cursor.take(tokens[-1])
        if len(tokens) < 120:
            ended += 1
            assert Plan.parse(engine.tokens.text(tokens)).steps
    assert ended


def test_the_grammar_of_a_stepwise_turn(engine, shop):
    assert is_accepted(engine, shop.catalog, '# why\ns1 = stock(sku="a")', stepwise=True)
    assert not is_accepted(engine, shop.catalog, PLAN, stepwise=True)


def test_the_grammar_admits_real_plans_for_awkward_tools(engine, public_data):
    cases = [
        ([row["tool"]], [{"id": "s1", "tool": row["name"], "args": row["good_args"]}])
        for row in public_data("tool_schemas.jsonl")
    ]
    cases += [(row["tools"], row["gold"]) for row in public_data("nestools/dev.jsonl")]
    for tools, steps in cases:
        text = in_schema_order(Plan.parse(steps), catalog := Catalog(tools)).to_text()
        assert is_accepted(engine, catalog, text), text


def test_any_walk_through_the_grammar_names_only_what_exists(engine, shop):
    rng, language, ended = random.Random(0), GrammarState(shop.catalog), 0
    short = [t for t in range(2000) if len(engine.tokens.text([t])) < 2]
    closing = {t for t in short if engine.tokens.text([t]) in ('"', ")", "]", "}", "\n")}
    for _ in range(60):
        cursor, tokens = Cursor(engine._grammars, language), []
        while len(tokens) < 300 and not engine._stops & set(tokens[-1:]):
            mask = cursor.allowed()
            options = [t for t in short if mask[t]] or [next(t for t, ok in enumerate(mask) if ok)]
            tokens += rng.choices(options, [30 if t in closing else 1 for t in options])
            cursor.take(tokens[-1])
        if len(tokens) < 300:
            ended += 1
            assert verify(text := engine.tokens.text(tokens), shop.catalog).problems == [], text
    assert ended > 30


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only GNU OpenMP slows with idle workers")
def test_loading_leaves_no_idle_openmp_workers(tiny):
    script = f"""
import os, time, torch
from bdi_adapters.backend import Weights
from bdi_adapters.decoding.engine import Engine
torch.set_num_threads(2)
torch.ones(10**6).sin()
Engine(Weights({tiny!r}))
time.sleep(0.5)
before = {{*os.listdir("/proc/self/task")}}
torch.ones(10**6).sin()
print(len({{*os.listdir("/proc/self/task")}} - before))
"""
    environment = {**os.environ, "OMP_NUM_THREADS": "2"}
    started = subprocess.check_output([sys.executable, "-c", script], env=environment)
    assert int(started) == 1

"""`bdi estimate`, on logs whose figures can be counted by hand."""

import json
from pathlib import Path

import pytest

from bdi_plugin.estimate import supply
from bdi_plugin.estimate.prices import given_prices

FIND = ("find", {"name": "Ada"}, {"id": "C-1042"})
LIST = ("orders", {"customer": "C-1042"}, [{"id": "O-771"}, {"id": "O-772"}])
PAY, PAY_PICKED = (("pay", {"to": to}, "paid") for to in ("C-1042", "O-772"))
FAILED = ("find", {"name": "Ad"}, "Error: nobody")
PRICES = ("--input-price", 2, "--cached-price", 1, "--output-price", 10)


def turn(*calls, **reply):
    yield {"role": "user", "content": "Pay Ada."}
    for at, (name, args, result) in enumerate(calls):
        function = {"name": name, "arguments": json.dumps(args)}
        yield {"role": "assistant", "tool_calls": [{"id": f"c{at}", "function": function}], **reply}
        text = result if isinstance(result, str) else json.dumps(result)
        yield {"role": "tool", "tool_call_id": f"c{at}", "content": text}
    yield {"role": "assistant", "content": "Done.", **reply}


@pytest.fixture
def estimate(bdi):
    def run(*turns, system="", flags=()):
        messages = [{"role": "system", "content": system}, *(m for one in turns for m in one)]
        Path("log.jsonl").write_text(json.dumps({"messages": messages}))
        reads = {"annotations": {"readOnlyHint": True}}
        tools = [{"name": name, "inputSchema": {}, **reads} for name in ("find", "orders")]
        Path("tools.json").write_text(json.dumps([*tools, {"name": "pay", "inputSchema": {}}]))
        assert bdi("import", "log.jsonl", "--tools", "tools.json").code == 0
        return bdi("estimate", "--json", *flags).json

    return run


@pytest.mark.parametrize(
    ("calls", "counts", "in_the_way"),
    [
        ((), [1, 1, 1], []),
        ((FIND,), [2, 2, 1], []),
        ((FIND, LIST, PAY), [4, 2, 1], []),
        ((FIND, LIST, PAY_PICKED), [4, 3, 1], ["pay"]),
        ((FAILED, FIND, PAY), [4, 3, 3], ["find"]),
    ],
)
def test_the_fewest_calls(estimate, calls, counts, in_the_way):
    found = estimate(turn(*calls))
    assert [found[key] for key in ("model_calls", "with_plans", "with_adapter")] == counts
    assert [one["tool"] for one in found["obstacles"] if one["way"] == "with_plans"] == in_the_way


def test_too_little_data_is_said_plainly(estimate, bdi, monkeypatch):
    found = estimate(turn(FIND, PAY))
    assert (found["with_adapter_now"], found["data"]["enough"], found["money"]) == (3, False, None)
    said = " ".join(bdi("estimate").out.split())
    assert "would save little" in said and "not enough data" in said
    for least, left in [("LEAST_CALLS", 2), ("LEAST_WRITES", 1)]:
        monkeypatch.setattr(supply, least, 1)
        assert bdi("estimate", "--json").json["with_adapter_now"] == left
    assert "little" not in bdi("estimate").out


@pytest.mark.parametrize(("system", "cached"), [("", False), ("Be kind. " * 2000, True)])
def test_only_a_long_prompt_is_cached(estimate, system, cached):
    found = estimate(turn(FIND, PAY), turn(), system=system, flags=PRICES)
    read, known, written = found["tokens"]["logged"].values()
    assert known > 0.95 * read if cached else known == 0
    cost = (2 * (read - known) + known + 10 * written) / 1e6
    assert found["money"]["logged"] == pytest.approx(cost, rel=0.02)


def test_logged_usage_and_the_logged_model_s_prices_are_used(estimate):
    usage = {"prompt_tokens": 500, "completion_tokens": 20}
    found = estimate(turn(FIND, PAY, usage=usage, model="gpt-4o-2024-08-06"))
    assert found["tokens"]["logged"] == pytest.approx(
        {"input": 1500, "cached": 0, "output": 60}, 0.02
    )
    assert found["prices"] == {"input": 2.5, "cached": 1.25, "output": 10}


def test_a_flag_replaces_one_listed_price():
    assert given_prices("openai:gpt-4o", None, 0, None) == (2.5, 0, 10)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ((), "`bdi import` first"),
        (("--model", "home-made"), "no price is known for home-made"),
        (("--input-price", 1), "both"),
        (("--input-price", "inf", "--output-price", 1), "finite"),
    ],
)
def test_what_cannot_be_estimated_is_told_why(bdi, flags, cause):
    ran = bdi("estimate", *flags)
    assert ran.code == 2 and cause in ran.err

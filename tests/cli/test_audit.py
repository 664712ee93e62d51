"""`bdi audit`, and that it refuses the calls that a live agent refuses, on every path."""

import json
from pathlib import Path

import pytest

from bdi_plugin import Policy, Rule, Run, Store
from bdi_plugin.audit import reading
from bdi_plugin.extend import Call, Feedback
from bdi_plugin.testing import calls
from tests.conversations.test_cascade import RESERVE, SEARCH, Shopfront
from tests.shop import PLAN, Agent, Shop

RULES = {
    "scope": "thread",
    "max_calls": {"email": 1},
    "facts": {"latest_order": "open({result.id})", "refund": "not open({order})"},
    "rules": [
        {"name": "once", "tools": "refund", "requires": "open({order})"},
        {"name": "ask", "tools": "refund", "confirm": True},
    ],
    "log_only": ["ask"],
}
REFUND, EMAIL = ("refund", {"order": "O-ana", "amount": 1}), ("email", {"to": "ana@acme.com"})


@pytest.fixture
def audit(bdi):
    def run(rules, *options):
        path = Path("rules.py" if isinstance(rules, str) else "rules.json")
        path.write_text(rules if isinstance(rules, str) else json.dumps(rules))
        return bdi("audit", "--policy", path, *options)

    return run


def refused_live(namespace):
    runs = Store().runs(namespace=namespace)
    return [(c.tool, c.args, c.refused_by) for run in runs for c in run.steps if c.refused_by]


def refused_by_audit(audit, rules, namespace):
    found = audit(rules, "--json", "--namespace", namespace).json["refused"]
    return [(one["tool"], one["args"], one["rules"]) for one in found]


def converse(agent, texts, **config):
    messages = []
    for text in texts:
        agent({"messages": [*messages, ("user", text)]}, **config)
        messages = agent.result["messages"]


@pytest.mark.parametrize("shell", ["nodes", "middleware"])
def test_planned_steps(audit, shell):
    again = (
        's1 = stock(sku="MUG-1")\ns2 = refund(order=seen.latest_order.id, amount=2, _after=[s1])'
    )
    for name, policy in {"live": Policy.from_dict(RULES), "logged": None}.items():
        agent = Agent(shell, "sync", [PLAN, again, "pass"], (shop := Shop()).tools, policy=policy)
        converse(agent, ["Refund ana@acme.com", "Yes, again"], bdi_namespace=name, thread_id="t")
        assert shop.called.count("refund") == (1 if policy else 2)
    expected = [("refund", {"order": "O-ana", "amount": 2}, ["once"])]
    assert refused_live("live") == expected == refused_by_audit(audit, RULES, "logged")
    assert refused_by_audit(audit, RULES, "live") == expected
    assert next(Store().runs(namespace="live")).steps[-1].flagged_by == ["ask"]


def test_the_host_s_own_calls(audit):
    """With no thread id, and with calls that are requested together."""
    look = ("latest_order", {"customer": "C-ana"})
    for name, policy in {"live": Policy.from_dict(RULES), "logged": None}.items():
        host = [calls(look, REFUND), calls(EMAIL), "Sure?", calls(REFUND, REFUND, EMAIL), "Done."]
        shop = Shop()
        agent = Agent("middleware", "sync", ["pass"] * 2, shop.tools, host=host, policy=policy)
        converse(agent, ["Refund it", "Yes"], bdi_namespace=name)
        if policy:
            assert shop.called == ["latest_order", "email", "refund"]
            assert "rule `once`" in agent.host.prompts[1][-1].text
    expected = [(*REFUND, ["once"]), (*REFUND, ["once"]), (*EMAIL, ["max_calls(email)"])]
    assert refused_live("live") == expected == refused_by_audit(audit, RULES, "logged")


def test_an_adapter_s_stages(audit):
    rules = {
        "facts": {"search_flowers": "named({result.bouquets.*.id}, {result.bouquets.*.name})"},
        "rules": [{"name": "red", "tools": "reserve", "requires": "named({bouquet_id}, red rose)"}],
    }
    live = Shopfront([SEARCH, RESERVE, "done"], policy=Policy.from_dict(rules))
    run = live.say()
    assert live.florist.calls == [("search_flowers", "rose")]
    assert "red" in [p.rule for turn in run.turns for p in turn.problems] + run.steps[-1].refused_by
    Store().forget([run.id])
    Shopfront([SEARCH, RESERVE, "done"]).say()
    expected = [("reserve", {"bouquet_id": "B-rose-27", "card": "Ada"}, ["red"])]
    assert refused_by_audit(audit, rules, "") == expected


def test_a_plan_that_is_sure_to_break_a_rule_runs_nothing():
    policy = Policy(rules=[Rule("ask", "refund", confirm=True, message="Ask first")])
    agent = Agent("nodes", "sync", [PLAN, "pass"], (shop := Shop()).tools, policy=policy)
    assert agent("Yes, refund ana@acme.com").turns[0].problems[0].rule == "ask"
    assert shop.called == [] and "rule `ask`: Ask first" in agent.told()


def stored(number, status, score, tools=True):
    """A run that looks an order up, unless `status` is None, and then refunds it."""
    order = f"O-{number}"
    look = Call(tool="stock", args={"sku": order}, result={"state": status}, status="ok", wave=1)
    refund = Call(tool="refund", args={"order": order, "amount": 5}, status="ok", wave=2)
    return Run(
        thread=f"t{number}",
        status="completed",
        request=f"Refund {order} \x1b[2J",
        tools=[{**tool.to_dict(), "returns": None} for tool in Shop().catalog] * tools,
        steps=[look, refund] if status else [refund],
        feedback=[Feedback(score=score)],
    )


def fill(*kinds, tools=True):
    Store()._write([stored(number, *kind, tools) for number, kind in enumerate(kinds)])


def test_counts_by_rule_and_exit_status(audit, monkeypatch):
    monkeypatch.setattr(reading, "_PAGE", 2)
    fill(("open", 1), (None, 1), (None, 0), (None, 0), ("open", 0))
    rules = {"before": [["stock", "refund"]], "forbid": ["email"]}
    ran = audit(rules, "--json")
    counts = [(r["rule"], r["calls"], r["in_right_runs"]) for r in ran.json["rules"]]
    assert counts == [("forbid", 0, 0), ("before(stock, refund)", 3, 1)]
    assert (ran.code, ran.json["calls"]) == (1, 7)
    assert [one["thread"] for one in ran.json["refused"]] == ["t1", "t2", "t3"]
    assert "3 of 7 calls" in (text := audit(rules).out) and "scored right: refund(" in text
    logged = audit({**rules, "log_only": ["before"]}, "--json")
    assert (logged.code, logged.json["refused"], logged.json["rules"][1]["calls"]) == (0, [], 3)


def test_a_refused_call_is_not_there_for_later_ones(audit):
    fill(("open", 1))
    refused = audit({"forbid": ["stock"], "before": [["stock", "refund"]]}, "--json").json[
        "refused"
    ]
    assert [one["tool"] for one in refused] == ["stock", "refund"]


HOOKS = """
from bdi_plugin import hookimpl

@hookimpl
def bdi_before_step(call, context):
    if call.tool == "refund" and not context.thread.latest("stock", sku=call.args["order"]):
        return context.thread.last_user_message
"""


def test_a_python_file_gives_hooks(audit):
    fill(("open", 1), (None, 0))
    [refused] = audit(HOOKS, "--json").json["refused"]
    assert (refused["thread"], refused["rules"]) == ("t1", ["rules"])
    assert "Refund O-1 \\x1b[2J" in audit(HOOKS).out


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"forbid": ["refnd"]}, "did you mean `refund`"),
        ({"forbids": []}, "did you mean `forbid`"),
        ([1], "one JSON object"),
        ("rules = 1", "must define `policy"),
        ("\n1 / 0", "line 2: ZeroDivisionError"),
        (HOOKS.replace("@hookimpl", ""), "lacks @hookimpl"),
    ],
    ids=range(6),
)
def test_unusable_input(audit, rules, message):
    fill(("open", 1))
    ran = audit(rules, "--json")
    assert (ran.code, ran.out) == (2, "") and message in ran.err


def test_logs_that_declare_no_tools_get_a_warning(audit):
    fill(("open", 1), tools=False)
    ran = audit({"forbid": ["wipe"]})
    assert ran.code == 0 and "`wipe`" in ran.err and "declare no tools" in ran.err


def test_suggested_rules_refuse_what_only_wrong_runs_do(bdi, audit):
    fill(*[("open", 1)] * 4)
    assert "scored wrong" in bdi("audit", "--suggest").err
    Store().forget(namespace="")
    fill(*[("open", 1)] * 4, *[("shipped", 0)] * 3, *[(None, 0)] * 2, ("open", 0))
    suggested = bdi("audit", "--suggest").json
    assert [one["broken_in_wrong_runs"] for one in suggested["support"].values()] == [3, 2]
    refused = audit(suggested, "--json").json["refused"]
    assert [one["thread"] for one in refused] == [f"t{number}" for number in range(4, 9)]


def test_conversations_are_whole_across_pages_and_windows(location, monkeypatch):
    monkeypatch.setattr(reading, "_PAGE", 2)
    monkeypatch.setattr(reading, "_WINDOW", 3)
    people = [("", "t"), ("other", "t"), ("", None)]
    said = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    runs = [
        Run(namespace=name, thread=thread, request="Hi", answer="Hello", history=said * turn)
        for turn in range(5)
        for name, thread in people
    ]
    (store := Store(location))._write(runs)
    found = [[run.id for run in chain] for chain in reading.conversations_in(store)]
    assert found == [[run.id for run in runs[at::3]] for at in range(3)]

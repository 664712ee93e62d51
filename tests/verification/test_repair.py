import json

import pytest

from bdi_plugin import Plan, Policy, repair
from tests.shop import PLAN

LINES = PLAN.split("\n")


@pytest.mark.parametrize(
    "written",
    [
        f"Here is the plan:\n```python\n{PLAN}\n```\nShall I go on?",
        f"<think>s1 = stock()</think>\nSure!\n{PLAN}\nThat's all (I think).",
        "\n".join(f"{n}. `{line}`" for n, line in enumerate(LINES, 1)),
        "\n".join(reversed(LINES)),
        PLAN.replace('"', "'").replace(")", ",)"),
        PLAN.replace("email=", "").replace("order=", "").replace("amount=", ""),
        's2 = latest_order(customer=find_customer(email="ana@acme.com").id)\n' + LINES[2],
        '1. find_customer("ana@acme.com")\n2. latest_order($1.id)\n3. refund(${2}.id, $2.total)',
        'find_customer("ana@acme.com")\nlatest_order("$1.id")\nrefund("$2.id", "$2.total")',
        PLAN.replace("find_customer", "FindCustomer").replace("s2.total", "S2.Total"),
        PLAN.replace("customer=", "Customer="),
        PLAN.replace("email=", "email: ").replace("order=", '"order": '),
        "The plan is " + json.dumps(Plan.parse(PLAN).to_dict()).replace("]}", "],}") + ".",
        json.dumps(Plan.parse(PLAN).to_dict()).replace('"tool"', '"name"').replace('"', "'"),
    ],
)
def test_what_models_write_is_mended(shop, written):
    fixed = repair(written, shop.catalog)
    assert fixed.report.ok
    assert fixed.plan.canonical() == Plan.parse(PLAN).canonical()
    assert repair(fixed.plan, shop.catalog).edits == []


def test_a_valid_plan_is_left_alone(shop):
    fixed = repair(PLAN, shop.catalog)
    assert (fixed.plan, fixed.edits) == (Plan.parse(PLAN), [])


def test_a_plan_that_was_cut_off_is_never_completed(shop):
    for whole in (PLAN, f"Plan:\n{PLAN}", json.dumps(Plan.parse(PLAN).to_dict())):
        for end in range(len(whole) - len(LINES[2]) + 2, len(whole)):
            assert not repair(whole[:end], shop.catalog).report.ok, whole[:end]
    assert not repair(f"```plan\n{LINES[0]}\n", shop.catalog).report.ok


@pytest.mark.parametrize(
    ("written", "args"),
    [
        ('refund(order=17, amount="42.5")', {"order": "17", "amount": 42.5}),
        ('refund(order="A", amount="1,200")', None),
        ('refund(order="A", amount="007")', None),
        ("refund(order=1.10, amount=1)", None),
        ("refund(order=true, amount=1)", None),
    ],
)
def test_types_are_converted_only_without_loss(shop, written, args):
    fixed = repair(f"s1 = {written}", shop.catalog)
    assert (fixed.plan.steps[0].args if fixed.report.ok else None) == args


@pytest.mark.parametrize(
    "written",
    ['s1 = refunds(order="A", amount=1)', 's1 = refund(order="A")', "a = email(to=a)"],
)
def test_a_guess_is_left_to_the_model(shop, written):
    fixed = repair(written, shop.catalog)
    assert (fixed.plan, fixed.edits, fixed.report.ok) == (Plan.parse(written), [], False)


def test_a_cycle_is_opened_at_its_ordering_edge(shop):
    fixed = repair(PLAN.replace('com"', 'com", _after=[s3]'), shop.catalog)
    assert fixed.plan == Plan.parse(PLAN)
    assert [edit.code for edit in fixed.edits] == ["drop_edge"]


def test_a_policy_s_order_is_added(shop):
    policy = Policy(before=[("refund", "email")])
    fixed = repair(PLAN + '\ns4 = email(to="a")', shop.catalog, policy=policy)
    assert fixed.plan.steps[3].depends_on == ("s3",)


def test_fork_join_reaches_every_source_and_sink(shop):
    plan = PLAN + '\ns4 = stock(sku=s2.id)\ns5 = stock(sku="a")'
    fixed = repair(plan, shop.catalog, connected=True)
    graph = fixed.plan.to_networkx()
    assert fixed.report.ok
    assert set(graph.successors("START")) == {"s1", "s5"}
    assert set(graph.predecessors("END")) == {"s3", "s4", "s5"}


@pytest.mark.parametrize(
    "written",
    [
        f"{PLAN}\n    if s2.total",
        f"{LINES[0]}\n{LINES[1]}\nif (s2.total) {{  # only then\n  {LINES[2]}\n}}",
        f"{LINES[0]}\n{LINES[1]}\nassert s2.total\n{LINES[2]}",
        'Option A:\na = stock(sku="a")\nOption B:\nb = stock(sku="b")',
        'If it is late:\na = stock(sku="a")',
        '1. stock(sku="a")\n2. latest_or',
        '<tool_call>{"name": "stock", "arguments": {"sku": "a"}}</tool_call><tool_call>{"na',
        f"```\n{LINES[0]}\n```\nThen:\n{LINES[1]}",
        'a = stock(sku="a") if "ready"',
        [{"id": "a", "tool": "stock", "args": {"sku": "a"}, "when": "ready == true"}],
        {"nodes": [], "edges": [{"source": "START", "target": "END", "condition": "x"}]},
        {"steps": [], "dependencies": {"b": ["a"]}},
    ],
    ids=range(12),
)
def test_nothing_that_bears_on_what_runs_is_dropped(shop, written):
    assert repair(written, shop.catalog).report.problems[0].code == "syntax"


@pytest.mark.parametrize(
    ("tail", "advice"), [(' -> {"id": "C1"}', "not known yet"), (".id", "where it is used")]
)
def test_what_follows_a_call_is_explained(shop, tail, advice):
    [problem] = repair(f"{LINES[0]}{tail}\n{LINES[1]}", shop.catalog).report.problems
    assert advice in problem.message


def test_harmless_prose_between_and_after_steps_is_dropped(shop):
    written = f"Here it is, if you like:\n{LINES[0]}\nThen the order:\n{LINES[1]}\n{LINES[2]}\n"
    fixed = repair(written + "\n" * 500_000 + "If you need more, just ask.", shop.catalog)
    assert fixed.plan == Plan.parse(PLAN)


def test_a_nested_name_is_respelt():
    spec = {"type": "object", "properties": {"dry_run": {"type": "boolean"}}}
    tools = [{"name": "t", "parameters": {"properties": {"spec": spec}}}]
    fixed = repair('a = t(spec={"dryRun": True, "more": 1})', tools)
    assert fixed.plan.steps[0].args == {"spec": {"dry_run": True, "more": 1}}

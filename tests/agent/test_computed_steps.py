import pytest

from bdi_plugin import Plan, Policy, Store, repair, verify
from bdi_plugin.library.summaries import summarize_run
from bdi_plugin.records.run import Run
from bdi_plugin.store.redaction import rewrite_run, run_values
from tests.shop import Agent

START = 's1 = find_customer(email="ana@acme.com")\ns2 = latest_order(customer=s1.id)\n'
COMPUTING = f"""{START}\
fewest = min(s2.items, key=lambda r: r.count)
s3 = stock(sku=fewest.sku)
s4 = refund(order=s2.id, amount=round(s2.total / sum(r.count for r in s2.items), 2)) if s3 % 2
s5 = [email(to=k, body=f"{{v * 2}} {{fewest.sku}}") for k, v in fewest.items() if k != "sku"]"""


@pytest.mark.parametrize("shell", ["nodes", "middleware"])
def test_an_agent_runs_and_stores_a_plan_that_computes(shop, shell):
    run = Agent(shell, "sync", [COMPUTING], shop.tools)()
    expected = {("stock", "PEN-2"), ("refund", "O-ana", 14.17), ("email", "count", "2 PEN-2")}
    assert set(shop.calls[2:]) == expected
    assert Store().get(run.id).plan.steps[2:] == Plan.parse(COMPUTING).steps[2:]


@pytest.mark.parametrize(
    ("amount", "cause"), [("1 / (s2.total - 42.5)", "division by zero"), ("s2.total * 9", "policy")]
)
def test_a_step_fails_before_its_tool_runs(shop, amount, cause):
    plans = [f"{START}s3 = refund(order=s2.id, amount={amount})", "pass"]
    policy = Policy(bounds={"refund": {"amount": {"maximum": 100}}})
    run = Agent("middleware", "sync", plans, shop.tools, policy=policy)()
    assert cause in run.steps[2].error and "refund" not in shop.called


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("refund(order=s2.id, amount=s2.total - s1.name)", "type_mismatch"),
        ("refund(order=s2.id, amount=sum(r.sku for r in s2.items))", "type_mismatch"),
        ("refund(order=s2.id, amount=60 * 60)", "policy_bounds"),
        ("stock(sku=len(s2.items))", "type_mismatch"),
        ("stock(sku=min(s2.items).sku)", "type_mismatch"),
        ("stock(sku=min(s2.items, key=lambda r: r.price).sku)", "unknown_field"),
        ("stock(sku=sorted(s2.items, key=lambda r: r.count)[0].id)", "unknown_field"),
        ('stock(sku=f"{[r for r in s2.total]}")', "type_mismatch"),
        ("stock(sku=s2.id) if s2.status / 2", "type_mismatch"),
        ("[stock(sku=r.count) for r in s2.items[:2]]", "type_mismatch"),
        ("[stock(sku=r) for r in s2.total + 1]", "type_mismatch"),
        ("stock(sku=[r for q in s2.items][0])", "dangling_reference"),
        ('email(to="bo", body=max(r.sku for r in s2.items))', "policy_flow"),
    ],
)
def test_verification_looks_inside_a_computation(shop, line, code):
    policy = Policy(
        bounds={"refund": {"amount": {"maximum": 100}}}, no_flow=[("latest_order", "email")]
    )
    report = verify(f"{START}s3 = {line}", shop.catalog, policy=policy)
    assert [problem.code for problem in report.problems] == [code]


def test_a_call_inside_a_comprehension_is_not_made_a_step(shop):
    plan = f"{START}s3 = refund(order=s2.id, amount=sum(stock(sku=r.sku) for r in s2.items))"
    assert not repair(plan, shop.catalog).plan.steps


def test_private_values_in_a_computation_are_found_and_replaced(shop):
    value = '[{"Silva": r["bo@x.org"]} for r in s2.items if r.sku != "K-771"][0]["cy@x.org"]'
    plan = Plan.parse(f"{START}s3 = email(to={value})")
    run = Run(request="Write", plan=plan)
    private = {"Silva", "bo@x.org", "K-771", "cy@x.org"}
    assert private <= {found for _, found in run_values(run)}
    summary = summarize_run(run, shop.catalog)
    assert summary.template is None
    for text in (rewrite_run(run, lambda _: "?").plan.to_text(), summary.to_json()):
        assert " for x in s2.items if x.sku" in text
        assert not any(one in text for one in private)

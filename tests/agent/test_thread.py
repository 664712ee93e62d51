"""Plans and hooks see the earlier turns of a conversation."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from bdi_plugin import Plan, hookimpl, verify
from tests.shop import PLAN

READS = "\n".join(PLAN.split("\n")[:2])
REFUND = "s1 = refund(order=seen.latest_order.id, amount=seen.latest_order.total)"


def follow_up(made, text):
    return made({"messages": [*made.result["messages"], ("user", text)]})


@pytest.mark.parametrize("checkpointed", [False, True])
def test_a_plan_refers_to_an_earlier_turn(agent, shop, checkpointed):
    if checkpointed:
        made = agent([READS, REFUND], shop.tools, checkpointer=InMemorySaver())
        run = [made(text, thread_id="t") for text in ("Find ana@acme.com", "Refund it")][1]
    else:
        (made := agent([READS, REFUND], shop.tools))()
        run = follow_up(made, "Refund it")
    assert shop.calls[-1] == ("refund", "O-ana", 42.5)
    assert (run.status, run.plan.to_text()) == ("completed", REFUND)


def test_seen_is_the_latest_good_result(agent, shop):
    find = 's1 = find_customer(email="{}@acme.com")'.format
    plans = [find("ana"), find("bob"), find("eve"), "pass", "s1 = email(to=seen.find_customer.id)"]
    (made := agent(plans, shop.tools))()
    follow_up(made, "And bob@acme.com?")
    shop.broken["find_customer"] = [ValueError("no such customer")]
    follow_up(made, "And eve@acme.com?")
    follow_up(made, "Write to them")
    assert shop.calls[-1] == ("email", "C-bob", "")


@pytest.mark.parametrize(
    ("value", "code"),
    [
        ("seen.stock", "unseen_result"),
        ("seen.latest_order.colour", "unknown_field"),
        ("seen.latest_order.items", "type_mismatch"),
    ],
)
def test_a_bad_reference_runs_nothing(agent, shop, value, code):
    plan = f'a = email(to="ana@acme.com")\nb = refund(order={value}, amount=1)'
    (made := agent([READS, plan, "pass"], shop.tools))()
    run = follow_up(made, "Refund it")
    assert code in [problem.code for problem in run.turns[0].problems]
    assert shop.called == ["find_customer", "latest_order"]


def test_a_step_called_seen_wins(agent, shop):
    plan = 'seen = find_customer(email="ana@acme.com")\ns2 = latest_order(customer=seen.id)'
    agent([plan], shop.tools)()
    assert shop.calls[-1] == ("latest_order", "C-ana")


def test_a_hook_reads_the_thread(agent, shop):
    threads = []

    class Reader:
        @hookimpl
        def bdi_check(self, context):
            threads.append(context.thread)

    (made := agent([READS, REFUND], shop.tools, plugins=[Reader()]))()
    follow_up(made, "Refund it")
    thread = threads[-1]
    assert [(call.tool, call.status) for call in thread.calls] == [
        ("find_customer", "ok"),
        ("latest_order", "ok"),
    ]
    assert thread.latest("latest_order").args == {"customer": "C-ana"}
    assert thread.latest("latest_order").result["total"] == 42.5
    assert (thread.latest("refund"), thread.last_user_message) == (None, "Refund it")


def test_outside_an_agent_the_declared_types_are_checked(shop):
    plan = Plan.parse(REFUND)
    assert Plan.parse(plan.to_dict()) == plan and plan.steps[0].depends_on == ()
    report = verify(plan, shop.tools)
    assert report.ok and {notice.code for notice in report.notices} == {"unseen_result"}
    assert not verify(REFUND.replace(".total", ".colour"), shop.tools).ok

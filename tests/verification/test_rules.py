"""What each kind of rule refuses, given a conversation."""

import pytest
from langchain_core.messages import (
    AIMessage,
    HumanMessage,
    ToolMessage,
    convert_to_messages,
    convert_to_openai_messages,
)

from bdi_plugin import Catalog, Plan, Policy, Rule, verify
from bdi_plugin.extend import Call, Context, Exchange, Thread, read_thread
from bdi_plugin.plugins.manager import checking_manager
from bdi_plugin.verification.drivers import check_plan
from bdi_plugin.verification.step_hooks import StepHooks
from tests.shop import PLAN, Shop

CATALOG = Shop().catalog
FACTS = {"latest_order": "status({result.id}, {result.status})", "refund": "not status({order}, *)"}
OPEN = Policy(facts=FACTS, rules=[Rule("open", "refund", requires="status({order}, open)")])
NOT_A_YES = [
    *("Okay, don't send it", "Ok, no thanks", "Yes. Actually no.", "Please do nothing", "ok?"),
    *("I will do it myself later", "Ok, let me think about it", "Okay. How much is the fee?"),
    *("Tell me how to proceed", "Yes if it is free", "Ok, forget it", "Yes, don't refund it"),
]


def made(tool, result=None, status="ok", **args):
    return Call(tool=tool, args=args, result=result, status=status)


def order(status="open"):
    return made("latest_order", {"id": "O-17", "status": status}, customer="C-1")


def context(policy, *earlier, said="Go on", reply="Shall I?", running=(), catalog=CATALOG):
    thread = Thread((Exchange("Hello", earlier, reply), Exchange(said)))
    return Context(catalog=catalog, policy=policy, calls=running, read_thread=lambda: thread)


def reason(given, tool="refund", **args):
    call = Call(tool=tool, args=args or {"order": "O-17", "amount": 5})
    return StepHooks(checking_manager(())).before(call, given).reason


def test_a_fact_lasts_until_it_is_retracted_or_looked_up_again():
    assert reason(context(OPEN, order())) is None
    assert "status(O-17, open), which only an earlier result of `latest_order`" in reason(
        context(OPEN)
    )
    assert reason(context(OPEN, order()), order="O-18", amount=5)
    assert reason(context(OPEN, order(), order("shipped")))
    assert reason(context(OPEN, order(), made("refund", order="O-17")))
    assert reason(context(OPEN, order(), made("refund", status="error", order="O-17"))) is None


@pytest.mark.parametrize("status", ["pending", "timeout", "withheld"])
def test_a_write_that_may_have_run_retracts(status):
    write = made("refund", status=status, order="O-17")
    earlier, running = ((), [write]) if status == "pending" else ((write,), ())
    assert reason(context(OPEN, order(), *earlier, running=running))


def test_a_look_up_beside_a_write_does_not_restore_what_the_write_retracts():
    write = made("refund", order="O-17").but(started=1.0, seconds=2.0)
    assert reason(context(OPEN, order(), write, order().but(started=2.0)))
    assert reason(context(OPEN, order(), write, order().but(started=4.0))) is None
    assert reason(context(OPEN, order(), write, order().but(wave=1))) is None


def test_a_check_sees_the_calls_that_are_running():
    def once(call, thread):
        return "once" if any(one.attempted for one in thread.calls) else None

    policy = Policy(rules=[Rule("once", "refund", check=once)])
    assert reason(context(policy)) is None
    assert "once" in reason(context(policy, running=[made("refund", status="pending")]))


@pytest.mark.parametrize(
    ("requires", "args"),
    [
        ("{amount} != 7", {"amount": " 07"}),
        ("{amount} != 7.0", {"amount": 7}),
        ('{order} != "O-17"', {}),
        ('{order} != "1.0"', {"order": "1.0"}),
        ("{order.*} != O-17", {}),
    ],
)
def test_a_value_is_compared_as_the_tool_would_get_it(requires, args):
    given = context(Policy(rules=[Rule("never", "refund", requires=requires)]))
    assert requires in reason(given, **{"order": "O-17", "amount": 5, **args})
    assert reason(given, order="O-18", amount=5) is None


@pytest.mark.parametrize("text", ["Not run: no O-17", "The tool timed out: O-17"])
def test_a_refusal_is_no_result_in_a_history_of_dicts(text):
    asked = AIMessage("", tool_calls=[{"name": "refund", "args": {}, "id": "1"}])
    said = [HumanMessage("Hi"), asked, ToolMessage(text, tool_call_id="1", status="error")]
    [call] = read_thread(convert_to_messages(convert_to_openai_messages(said))).calls
    assert not call.succeeded and call.attempted == ("timed out" in text)


def test_nothing_is_confirmed_before_the_assistant_has_spoken():
    assert reason(context(Policy(rules=[Rule("a", "refund", confirm=True)]), said="Yes", reply=""))


def test_paths_follow_lists_and_keys():
    policy = Policy(
        facts={"look": ["card({result.cards.keys()}, {result.cards.*.kind})"]},
        rules=[Rule("own", "pay", requires=["card({parts.*.card}, gift)", "{a} != {b}"])],
    )
    cards = {"c1": {"kind": "gift"}, "c2": {"kind": "credit"}, "c3": {"kind": "gift"}}
    given = context(policy, made("look", {"cards": cards}), catalog=Catalog())
    assert reason(given, "pay", parts=[{"card": "c1"}, {"card": "c3"}]) is None
    assert "card(c2, gift)" in reason(given, "pay", parts=[{"card": "c1"}, {"card": "c2"}])
    assert "card(*, gift)" in reason(given, "pay", parts=[{"card": "*"}])
    assert "{a} != {b}, but these are 1 and 1" in reason(given, "pay", a=1, b=1)


@pytest.mark.parametrize(
    ("plan", "ok"),
    [
        (PLAN, True),
        ('s1 = refund(order="O-17", amount=1)', False),
        ('a = latest_order(customer="C-1")\nb = refund(order="O-17", amount=1)', False),
        ('a = latest_order(customer="C-1")\nb = refund(order="O-17", amount=1, _after=[a])', True),
    ],
)
def test_a_plan_is_refused_only_if_no_result_can_save_it(plan, ok):
    report = check_plan(Plan.parse(plan), context(OPEN), checking_manager(()).hook.bdi_check)
    assert [problem.rule for problem in report.problems] == ([] if ok else ["open"])


@pytest.mark.parametrize(
    ("said", "confirmed"),
    [
        ("Yes.", True),
        ("ok", True),
        ("Sounds good, thanks! Can you also email me?", True),
        ("I see. Please go ahead and refund it.", True),
        ("Yes, refund it. I do not need the mugs.", True),
        *[(said, True) for said in ("No problem, go ahead", "ok send it", "Sure thing, thanks")],
        *[(said, False) for said in NOT_A_YES],
        ("No, don\u2019t proceed.", False),
        ("I am not sure.", False),
        ("Can you confirm the amount?", False),
        ("Before you proceed, tell me the fee.", False),
        ("Yes, but only if it is free.", False),
        ("Yes. Actually, wait!", False),
        ("I ordered it yesterday.", False),
    ],
)
def test_confirmation(said, confirmed):
    policy = Policy(rules=[Rule("ask", "refund", confirm=True)])
    assert (reason(context(policy, said=said)) is None) == confirmed


def test_a_pattern_replaces_the_english_test():
    policy = Policy(rules=[Rule("ask", "refund", confirm=r"^ja\b")])
    assert reason(context(policy, said="Ja, bitte")) is None
    assert "confirmation" in reason(context(policy, said="Yes"))


def test_ids_come_from_the_user_or_a_result():
    policy = Policy(grounded=True)
    assert reason(context(policy, said="It is o-17.")) is None
    assert reason(context(policy, order())) is None
    assert "`O-17`" in reason(context(policy, said="It is O-171.", reply="Is it O-17?"))
    assert reason(context(policy, made("latest_order", "O-17", status="error")))
    assert reason(context(policy), "stock", sku="MUG-9") is None
    prose = {"to": "a@b.org", "body": "On 2024-05-01T09:30:00Z we paid 1500, or 12.50 each"}
    assert reason(context(policy, said="a@b.org"), "email", **prose) is None
    assert "`7`, `ABC`" in reason(context(policy), "other", user_id=7, rows=[{"rowId": "ABC"}])
    plan = 's1 = refund(order="O-17", amount=1)'
    assert verify(plan, CATALOG, policy=policy, request="Refund O-17").ok
    assert not verify(plan, CATALOG, policy=policy, request="Refund O-18").ok


@pytest.mark.parametrize("check", [lambda call, thread: 1 / 0, lambda call, thread: True])
def test_a_faulty_check_refuses(check):
    assert "its check" in reason(context(Policy(rules=[Rule("own", "refund", check=check)])))


def test_a_log_only_rule_is_a_notice_and_hides_no_tool():
    policy = Policy(forbid=["refund"], log_only=["forbid"])
    report = verify(PLAN, CATALOG, policy=policy)
    assert report.ok and report.notices[0].rule == "forbid" and policy.permits("refund")


RULE = {"name": "r", "tools": "refund"}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"scop": "thread"}, "did you mean `scope`"),
        ({"scope": "conversation"}, '"run" or "thread"'),
        ({"grounded": "yes"}, "True or False"),
        ({"bounds": {"refund": {"amount": {"maximum": "5"}}}}, "`amount` of `refund`"),
        ({"before": None}, "list of pairs"),
        ({"rules": RULE}, "list of rules"),
        ({"rules": [RULE]}, "needs `requires`, `confirm` or `check`"),
        ({"rules": [{"confirm": True}]}, "needs a `name` and `tools`"),
        ({"rules": [{**RULE, "require": "a"}]}, "did you mean `requires`"),
        ({"rules": [{**RULE, "confirm": "("}]}, "`r` is malformed"),
        ({"rules": [{**RULE, "confirm": True}] * 2}, "two rules"),
        ({"facts": FACTS, "rules": [{**RULE, "requires": "not statu(a, b)"}]}, "mean `status/2`"),
        ({"facts": {"refund": "paid({order)"}}, "not a path"),
        ({"facts": {"refund": "paid(*)"}}, "cannot establish"),
        ({"facts": {"refund": "not paid({order})"}}, "retracts `paid/1`"),
        ({"grounded": True, "log_only": ["grounding"]}, "did you mean `grounded`"),
    ],
)
def test_a_malformed_policy_says_what_is_wrong(given, message):
    with pytest.raises(ValueError, match=message):
        Policy.from_dict(given)


def test_misspelt_tools_and_fields_are_found():
    facts = {"latest_order": "has({result.items.*.skew})", "refnd": "paid({order})"}
    policy = Policy(facts=facts, rules=[Rule("r", "refund", requires="paid({ordr})")])
    hints = [message.rpartition("mean ")[2] for message in policy.misnamed(CATALOG)]
    assert hints[0::2] == ["`refund`?", "`order`?"] and "no field `skew`" in hints[1]
    assert OPEN.misnamed(CATALOG) == []
    assert "mean `amount`" in Policy(bounds={"refund": {"amout": {}}}).misnamed(CATALOG)[0]

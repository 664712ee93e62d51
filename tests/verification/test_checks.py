import pytest

from bdi_plugin import BDI, Limits, Policy, Problem, hookimpl, repair, verify
from bdi_plugin.errors import BDIError
from bdi_plugin.testing import ScriptedModel
from tests.shop import PLAN, REQUEST

FIND = 's1 = find_customer(email="ana@acme.com")\n'
ORDER = 's1 = latest_order(customer="C-1")\n'


@pytest.mark.parametrize(
    ("plan", "code", "step", "words"),
    [
        ("s1 = stok()", "unknown_tool", "s1", "no tool `stok`; did you mean `stock`?"),
        ("s1 = stock()", "missing_argument", "s1", "`sku`"),
        ("s1 = stock(sku=1)", "invalid_argument", "s1", "`sku`"),
        ('s1 = email(to="a", bdy="b")', "unknown_argument", "s1", "did you mean `body`"),
        (FIND + FIND, "duplicate_id", "s1", "2 steps"),
        ("s1 = stock(sku=s9.id)", "dangling_reference", "s1", "`s9`"),
        ('s1 = stock(sku="a", _after=[s9])', "dangling_edge", "s1", "`s9`"),
        ("a = email(to=b)\nb = email(to=a)", "cycle", "a", "a -> b -> a"),
        (FIND + "s2 = stock(sku=s1.nam)", "unknown_field", "s2", "did you mean `name`"),
        (ORDER + 's2 = stock(sku=f"{s1.items[0].x}")', "unknown_field", "s2", "s1.items[0]"),
        (ORDER + "s2 = [stock(sku=i.x) for i in s1.items]", "unknown_field", "s2", "`x`"),
        (ORDER + "s2 = stock(sku=s1.total)", "type_mismatch", "s2", "takes str"),
        (ORDER + "s2 = [stock(sku=i) for i in s1.id]", "type_mismatch", "s2", "cannot repeat"),
        ('s1 = bdi.ask(question="?")\ns2 = email(to="a")', "misplaced_step", "s2", "not wait"),
        ("s1 = stock(", "syntax", None, "cut off"),
    ],
)
def test_each_fault_has_a_code_a_step_and_advice(shop, plan, code, step, words):
    [problem] = verify(plan, shop.catalog).problems
    assert (problem.code, problem.step) == (code, step)
    assert words in problem.message


def test_all_problems_come_at_once(shop):
    report = verify("s1 = nope()\ns2 = stock(sku=s7)\ns3 = refund(order=1)", shop.catalog)
    assert {problem.step for problem in report.problems} == {"s1", "s2", "s3"}


def test_an_undeclared_result_is_taken_on_trust(shop):
    assert verify(PLAN + "\ns4 = stock(sku=s3.any[2].thing)", shop.catalog).ok


def test_parts_are_a_notice_unless_one_piece_is_asked_for(shop):
    plan = FIND + 's2 = stock(sku="a")'
    assert [notice.code for notice in verify(plan, shop.catalog).notices] == ["disconnected"]
    assert not verify(plan, shop.catalog, connected=True).ok


def test_the_step_limit_counts_fan_out(shop):
    for plan in (PLAN, 's1 = [stock(sku=i) for i in ["a", "b", "c"]]'):
        assert verify(plan, shop.catalog, limits=Limits(steps=2)).problems[0].code == "limit"


def test_grounding(shop):
    assert verify(PLAN, shop.catalog, request=REQUEST).notices == []
    plan = FIND + 's2 = refund(order="O-77", amount=5, _after=[s1])'
    report = verify(plan, shop.catalog, request="Refund O-12 for ana@acme.com")
    assert report.ok
    assert [(notice.code, notice.step) for notice in report.notices] == [
        ("ungrounded_value", "s2"),
        ("ignored_value", None),
        ("unused_result", "s1"),
    ]


@pytest.mark.parametrize(
    ("policy", "code"),
    [
        (Policy(forbid=["ref*"]), "policy_forbidden"),
        (Policy(allow=["find_customer", "latest_order", "email"]), "policy_forbidden"),
        (Policy(max_calls={"*": 3}), "policy_budget"),
        (Policy(before=[("email", "refund")]), "policy_order"),
        (Policy(bounds={"email": {"to": {"pattern": "@acme.com$"}}}), "policy_bounds"),
        (Policy(no_flow=[("find_customer", "email")]), "policy_flow"),
    ],
)
def test_policies(shop, policy, code):
    plan = (
        PLAN + '\ns4 = bdi.llm(prompt="Sum up", data=s2)\ns5 = email(to="x@y.org", body=f"{s4}!")'
    )
    assert verify(plan, shop.catalog).ok
    assert [p.code for p in verify(plan, shop.catalog, policy=policy).problems] == [code]


def test_an_ordering_edge_carries_no_data(shop):
    policy = Policy(no_flow=[("find_customer", "email")])
    assert verify(FIND + 's2 = email(to="a", _after=[s1])', shop.catalog, policy=policy).ok


@pytest.mark.parametrize(
    "given",
    [
        {"forbid": "refund"},
        {"before": ["a", "b"]},
        {"bounds": {"a": {"x": {"max": 1}}}},
        {"bounds": {"a": 100}},
        {"bounds": ["a"]},
        {"writes_need_plan": ["refund"]},
    ],
)
def test_a_policy_that_would_guard_nothing_is_refused(given):
    with pytest.raises(ValueError):
        Policy(**given)


def test_a_plugin_adds_a_check_to_one_call_only(shop):
    class Strict:
        @hookimpl
        def bdi_check(self, plan):
            yield Problem("mine", plan.steps[0].id, "no")

    assert verify(PLAN, shop.catalog, plugins=[Strict()]).problems == [Problem("mine", "s1", "no")]
    assert verify(PLAN, shop.catalog).ok


def test_a_check_that_raises_has_failed(shop):
    class Broken:
        @hookimpl
        def bdi_check(self):
            raise KeyError("x")

    assert repair(PLAN, shop.catalog, plugins=[Broken()]).report.problems[0].code == "check_failed"


class Misspelt:
    @hookimpl
    def bdi_chek(self): ...


class Async:
    @hookimpl
    async def bdi_check(self): ...


class Unmarked:
    def bdi_check(self): ...


@pytest.mark.parametrize(
    ("plugin", "cause"),
    [
        (Misspelt(), "did you mean `bdi_check`"),
        (Async(), "never awaited"),
        (Unmarked(), "lacks @hookimpl"),
        (Misspelt, "not the class"),
    ],
)
def test_a_hook_that_would_never_run_is_an_error_at_start(shop, plugin, cause):
    with pytest.raises(BDIError, match=cause):
        BDI(ScriptedModel(), shop.tools, plugins=[plugin])


def test_the_language_s_own_steps_match_only_a_pattern_that_names_them(shop):
    plan = 's1 = bdi.llm(prompt="Hi")'
    verdicts = [verify(plan, shop.catalog, policy=Policy(forbid=[p])).ok for p in ("*", "bdi.*")]
    assert verdicts == [True, False]

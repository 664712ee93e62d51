"""What the nodes and the middleware both do."""

import threading

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool

from bdi_plugin import Limits, Plan, Policy, Problem, declare, hookimpl, idempotency_key
from bdi_plugin.extend import Node
from bdi_plugin.testing import calls
from tests.shop import CHAIN, PLAN, REQUEST

READS = "\n".join(PLAN.split("\n")[:2])


def test_one_planning_call_runs_a_chain(agent, shop):
    run = (made := agent([PLAN], shop.tools))()
    assert shop.calls[-1] == ("refund", "O-ana", 42.5)
    assert (run.status, run.request, run.plan) == ("completed", REQUEST, Plan.parse(PLAN))
    assert (run.model_calls, run.score, run.answer) == (2, None, "Done.")
    assert (run.shape.depth, run.shape.width) == (3, 1)
    assert run.steps[2].result == {"receipt": "R-900", "amount": 42.5}
    assert run.turns[0].briefing + run.turns[0].prompt[0].content == made.planner.prompts[0][0].text
    assert "R-900" in made.host.prompts[0][-1].text


def test_independent_steps_overlap_and_a_join_runs_once(agent, shop):
    together = threading.Barrier(3, timeout=10)

    def meet(n: int) -> int:
        """Waits for the others."""
        together.wait()
        return n

    plan = 'a = meet(n=1)\nb = meet(n=2)\nc = meet(n=3)\nd = email(to="x", body=f"{a}{b}{c}")'
    assert agent([plan], [meet, shop.email])().status == "completed"
    assert shop.calls == [("email", "x", "123")]


def test_loops_conditions_and_model_steps(agent, shop):
    plan = f"""{READS}
s3 = [stock(sku=item.sku) for item in s2.items if item.count > 1]
s4 = refund(order=s2.id, amount=1) if s2.status == "lost"
s5 = email(to=s4.receipt)
s6 = bdi.llm(prompt="Sum up", data=s3, fields=["gist"])
s7 = email(to="x", body=s6.gist, _after=[s4])"""
    run = agent([plan], shop.tools, host=['{"gist": "plenty"}', "Done."])()
    assert shop.calls[2:] == [("stock", "MUG-1"), ("email", "x", "plenty")]
    assert [turn.kind for turn in run.turns][:2] == ["plan", "llm"]


def test_the_answer_is_told_of_a_write_that_was_skipped(agent, shop):
    (made := agent([f'{PLAN} if s2.status == "lost"'], shop.tools))()
    assert shop.called == CHAIN[:2]
    assert "`refund` was not called" in made.host.prompts[-1][-1].text


def test_an_id_that_is_used_again_means_its_latest_step(agent, shop):
    run = agent([f"{READS}\n{READS.replace('ana@', 'bob@')}"], shop.tools)()
    assert [step.depends_on for step in run.plan.steps] == [(), ("s1",), (), ("s1_2",)]


@pytest.mark.parametrize(("second", "proposed"), [("b", True), ("a", False)])
def test_a_write_under_a_used_id_is_at_most_proposed(agent, shop, second, proposed):
    (made := agent([f's1 = email(to="a")\ns1 = email(to="{second}")', "pass"], shop.tools))()
    assert (shop.calls, "s1_2 = email" in made.told()) == ([], proposed)


def test_native_tool_calls_count_as_steps(agent, shop):
    agent([calls(("stock", {"sku": "a"}))], shop.tools)()
    assert shop.calls == [("stock", "a")]


def test_a_repair_costs_no_model_call(agent, shop):
    run = agent([f"Sure:\n{PLAN.replace('refund', 'Refund')}"], shop.tools)()
    assert shop.called == CHAIN
    assert [edit.code for edit in run.turns[0].edits] == ["prose", "name"]


def test_a_retry_is_told_the_problems_and_nothing_runs_before(agent, shop):
    run = (made := agent([PLAN.replace("refund", "refnd"), PLAN], shop.tools))()
    assert shop.called == CHAIN
    assert "did you mean `refund`" in made.told()
    assert [(t.kind, t.accepted) for t in run.turns[:2]] == [("plan", False), ("retry", True)]


CUT = AIMessage(READS, response_metadata={"finish_reason": "length"})


@pytest.mark.parametrize("reply", ["", PLAN + "\ns4 = nope()", CUT, RuntimeError("down")])
def test_a_planner_that_fails_runs_nothing_and_is_no_success(agent, shop, reply):
    run = (made := agent(lambda _: reply, shop.tools))()
    assert shop.calls == []
    assert run.status in ("failed", "fallback") and run.error
    assert len(made.planner.prompts) <= 3
    assert made.result["messages"][-1].text


def test_a_failure_keeps_siblings_and_a_replan_repeats_no_write(agent, shop):
    shop.broken["latest_order"] = [ConnectionError("try later")]
    first = f'{PLAN}\ns4 = email(to="x")'
    run = (made := agent([first, first], shop.tools))()
    assert sorted(shop.called) == sorted([*CHAIN, "latest_order", "email"])
    assert "try later" in made.told() and '"sent"' in made.told()
    assert (run.status, run.revisions) == ("completed", 1)


def test_a_finished_write_is_not_repeated_under_another_id(agent, shop):
    shop.broken["stock"] = [ValueError("no")]
    plans = ['a = email(to="x")\nb = stock(sku=a)', 'c = email(to="x")\nd = stock(sku="y")']
    run = agent(plans, shop.tools)()
    assert shop.called == ["email", "stock", "stock"]
    assert "reused" in [call.status for call in run.steps]


def test_a_repeated_plan_is_noticed(agent, shop):
    shop.broken["stock"] = [ValueError("no")] * 9
    run = agent(lambda _: 's1 = stock(sku="a")', shop.tools)()
    assert len(shop.calls) == 2
    assert "same plan failed again" in run.error


def test_replans_have_a_budget(agent, shop):
    shop.broken["stock"] = [ValueError("no")] * 9
    run = agent(lambda _: f's1 = stock(sku="{len(shop.calls)}")', shop.tools)()
    assert len(shop.calls) == 4
    assert "limit of 3 replans" in run.error


def test_a_reference_that_does_not_resolve_is_an_error(agent, shop):
    plan = 's1 = refund(order="A", amount=1)\ns2 = email(to=s1.address)'
    (made := agent([plan, "s2 = email(to=s1.receipt)"], shop.tools))()
    assert "no field `address`; it has receipt, amount" in made.told()
    assert shop.calls[1:] == [("email", "R-900", "")]


@pytest.mark.parametrize(
    ("plan", "options"),
    [(f"{READS}\ns3 = bdi.replan(_after=[s2])", {}), (PLAN, {"review_writes": True})],
)
@pytest.mark.parametrize("status", ["open", "refunded"])
def test_an_order_that_is_refunded_already_is_not_refunded(agent, shop, plan, options, status):
    def looked(messages):
        return "pass" if "refunded" in messages[-1].text else PLAN.split("\n")[2]

    shop.status = status
    assert agent([plan, looked], shop.tools, **options)().status == "completed"
    assert shop.called == (CHAIN if status == "open" else CHAIN[:2])


def test_the_planner_can_ask_the_user(agent, shop):
    run = agent([f'{READS}\ns3 = bdi.ask(question=f"Refund {{s2.total}}?")'], shop.tools)()
    assert (run.answer, run.model_calls) == ("Refund 42.5?", 1)


def test_policies_are_enforced_on_real_values(agent, shop):
    policy = Policy(bounds={"refund": {"amount": {"maximum": 10}}})
    run = agent([PLAN, "pass"], shop.tools, policy=policy)()
    assert shop.called == CHAIN[:2]
    assert run.steps[2].status == "vetoed"


def test_parallel_calls_cannot_overdraw_a_budget(agent, shop):
    plan = f"{READS}\ns3 = [email(to=item.sku) for item in s2.items]"
    agent([plan, "pass"], shop.tools, policy=Policy(max_calls={"email": 1}))()
    assert shop.called.count("email") == 1


def test_fan_out_is_limited(agent, shop):
    plan = f"{READS}\ns3 = [email(to=item.sku) for item in s2.items]"
    (made := agent([plan, "pass"], shop.tools, limits=Limits(steps=3)))()
    assert "limit of 3 steps" in made.told() and "email" not in shop.called


def test_a_write_that_a_repair_would_insert_is_only_proposed(agent, shop):
    declared = {"email": {"effects": ["told({to})"]}}
    made = agent([PLAN, RuntimeError()], shop.tools, declare=declared, goal=lambda _: ["told(ana)"])
    made()
    assert shop.calls == []
    assert 'email(to="ana"' in made.told()


@pytest.mark.parametrize("hook", ["bdi_before_step", "bdi_after_step"])
@pytest.mark.parametrize("raises", [False, True])
def test_step_hooks_veto(agent, shop, hook, raises):
    def veto(self, call):
        if call.tool == "latest_order":
            return {}["boom"] if raises else "not today"

    plugin = type("Veto", (), {hook: hookimpl(veto)})()
    (made := agent([PLAN, "pass"], shop.tools, plugins=[plugin]))()
    assert shop.called == CHAIN[: 1 if hook == "bdi_before_step" else 2]
    assert "42.5" not in made.told() + str(made.result["messages"])


def test_nodes_can_be_replaced_and_added_but_not_skip_verification(agent, shop):
    seen = []

    class Canned:
        @hookimpl
        def bdi_nodes(self):
            yield Node("bdi_plan", lambda session: session.propose(PLAN))
            yield Node("audit", lambda session: seen.append(session.run.request), "bdi_recall")

    class Refuse:
        @hookimpl
        def bdi_check(self):
            return [Problem("no", None, "never")]

    assert agent([], shop.tools, plugins=[Canned(), Refuse()])().error
    assert shop.calls == []
    agent([], shop.tools, plugins=[Canned()])()
    assert (shop.called, seen) == (CHAIN, [REQUEST] * 2)


def test_only_a_safe_tool_is_retried_and_its_key_is_stable(agent):
    keys = []

    def charge(n: int):
        """Fails once."""
        keys.append(idempotency_key())
        if len(keys) % 2:
            raise ConnectionError

    agent(["a = charge(n=1)"], [charge], declare={"charge": {"idempotent": True, "retries": 1}})()
    assert keys[0] and keys == [keys[0]] * 2
    agent(["a = charge(n=1)", "pass"], [charge])()
    assert len(keys) == 3 and keys[2] != keys[0]


def test_a_write_that_timed_out_is_never_made_again(agent):
    started, release = [], threading.Event()

    @declare(timeout=0.05, idempotent=True, retries=2)
    def charge():
        """Hangs."""
        started.append(1)
        release.wait(10)

    run = agent(lambda _: "a = charge()", [charge])()
    release.set()
    assert (len(started), run.steps[0].status) == (1, "timeout")
    assert "may have taken effect" in run.error


def test_concurrency_is_limited_by_tool(agent):
    inside, most, pair = [], [], threading.Barrier(2, timeout=10)

    @declare(concurrency=2)
    def work(n: int):
        """Needs company."""
        inside.append(n)
        pair.wait()
        most.append(len(inside))
        inside.remove(n)

    assert agent(["a = [work(n=i) for i in [1, 2, 3, 4, 5, 6]]"], [work])().status == "completed"
    assert max(most) == 2


def test_awkward_names_reach_the_tool(agent):
    got = []
    names = {name: {"type": "string"} for name in ("from", "page-size", "config", "after")}
    tool = StructuredTool(
        name="hub.create-issue",
        description="Files it.",
        args_schema={"type": "object", "properties": names},
        func=lambda **args: got.append(args),
    )
    agent(['a = hub.create-issue(from="a", page-size="b", config="c", after="d")'], [tool])()
    assert got == [{"from": "a", "page-size": "b", "config": "c", "after": "d"}]


@pytest.mark.parametrize("value", ["007", "12", 12, None, True, [1, "a"], {"a": {"b": []}}, []])
def test_a_result_keeps_its_type(agent, value):
    got = []

    def give():
        """Gives."""
        return value

    def take(x: object = "nothing"):
        """Takes."""
        got.append(x)

    agent(["a = give()\nb = take(x=a)"], [give, take])()
    assert got == [value] and type(got[0]) is type(value)


def test_undeclared_results_are_learned_within_a_namespace(agent, shop):
    made = agent(lambda _: PLAN, shop.tools)
    for namespace, known in [("a", False), ("a", True), ("b", False)]:
        made(bdi_namespace=namespace)
        assert ("receipt: str" in made.told()) == known


def test_a_large_catalog_is_narrowed(agent, shop):
    filler = [
        StructuredTool.from_function(lambda: 0, name=f"gauge_{n}", description=f"Reads gauge {n}.")
        for n in range(200)
    ]
    (made := agent([PLAN], [*filler, *shop.tools], max_tools=8))()
    assert all(f"{name}(" in made.told() for name in CHAIN)
    assert made.told().count("Reads gauge") < 8
    policy = Policy(allow=["gauge_1*"])
    (made := agent(["pass"], [*filler, *shop.tools], max_tools=8, policy=policy))()
    assert made.told().count("Reads gauge") == 8


def test_the_stable_part_of_the_prompt_comes_first(agent, shop):
    made = agent(
        lambda _: "pass", shop.tools, beliefs=lambda state: [str(len(made.planner.prompts))]
    )
    first, second = made("one").turns[0], made("two").turns[0]
    assert first.briefing == second.briefing and "refund(order: str" in first.briefing
    assert made.told().startswith(first.briefing)


def test_progress_is_streamed_and_the_planner_s_tokens_are_not(agent, shop):
    graph = agent([PLAN], shop.tools).graph
    chunks = list(graph.stream({"messages": [REQUEST]}, stream_mode=["custom", "messages"]))
    events = [chunk["bdi"] for mode, chunk in chunks if mode == "custom"]
    assert events == ["plan", *["step_started", "step_finished"] * 3, "finished"]
    spoken = [chunk[0] for mode, chunk in chunks if mode == "messages"]
    assert "".join(m.text for m in spoken if isinstance(m, AIMessage)) == "Done."


def test_a_reference_in_quotes_goes_back_to_the_planner(agent, shop):
    agent([PLAN.replace("s2.id", '"{{s2.id}}"'), PLAN], shop.tools)()
    assert shop.calls[2:] == [("refund", "O-ana", 42.5)]

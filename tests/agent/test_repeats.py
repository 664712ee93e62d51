"""A finished write is never made again, and an old result never passes for a new one."""

import pytest
from langchain.agents import create_agent
from langchain.agents import middleware as others
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.tools import StructuredTool

from bdi_plugin import BDIMiddleware, Policy, Store, declare
from bdi_plugin.testing import ScriptedModel, calls, submits
from tests.shop import Agent, ask


class Account:
    def __init__(self):
        self.left, self.mailed = 100, []
        self.tools = [self.balance, self.withdraw, self.mail]

    def balance(self) -> int:
        """Reads."""
        return self.left

    def withdraw(self, amount: int = 30):
        """Writes."""
        self.left -= amount

    def mail(self, amount: int):
        """Tells."""
        self.mailed.append(amount)


@pytest.fixture
def account():
    return Account()


@pytest.mark.parametrize("stop", ['bdi.subgoal(goal="more", _after=[a])', "bdi.replan(_after=[a])"])
def test_a_later_turn_does_not_repeat_a_write_however_it_is_spelt(agent, account, stop):
    run = agent([f"a = withdraw()\nb = {stop}", "c = withdraw(amount=30)"], account.tools)()
    assert (account.left, run.status) == (70, "completed")


def test_another_agent_s_write_is_seen_and_not_repeated(agent, account):
    asked = calls(("withdraw", {}))
    answered = ToolMessage("Taken", tool_call_id=asked.tool_calls[0]["id"])
    made = agent(["a = withdraw()\nb = mail(amount=1)"], account.tools)
    made({"messages": [HumanMessage("Take 30"), asked, answered]})
    assert (account.left, account.mailed) == (100, [1]) and "Taken" in made.told()


def test_a_read_is_made_again_after_a_write(agent, account):
    plans = ["a = balance()\nb = withdraw(_after=[a])\nc = bdi.replan(_after=[b])"]
    plans.append("a = balance()\nd = mail(amount=a)")
    agent(plans, account.tools, declare={"balance": {"read_only": True}})()
    assert account.mailed == [70]


def test_a_restated_read_cannot_turn_a_restated_write_into_a_new_one(agent, account):
    plan = "a = balance()\nb = withdraw(amount=a)"
    plans = [f"{plan}\nc = bdi.replan(_after=[b])", plan]
    run = agent(plans, account.tools, declare={"balance": {"read_only": True}})()
    assert [call.tool for call in run.steps] == ["balance", "withdraw"]


def test_a_call_that_a_new_write_may_have_changed_runs_again(agent, account):
    later = "c = withdraw()\nd = balance(_after=[c])\ne = mail(amount=d)"
    agent(["a = balance()\nb = bdi.replan(_after=[a])", later], account.tools)()
    assert account.mailed == [70]


def recording(*names):
    made = []

    def tool(name):
        def call(what: str):
            made.append((name, what))
            return f"{name} number {len(made)}"

        return StructuredTool.from_function(call, name=name, description="Acts.")

    return made, [tool(name) for name in dict.fromkeys(names)]


FIRST_THEN_OTHER = [
    (("set_door", "locked"), ("set_door", "open"), {}, True),
    (("lock", "D1"), ("unlock", "D1"), {}, True),
    (("add_item", "mug"), ("remove_item", "mug"), {}, True),
    (("paint", "red"), ("paint", "blue"), {"paint": {"idempotent": True}}, True),
    (
        ("pin", "a"),
        ("pop", "a"),
        {"pin": {"effects": ["up({what})"]}, "pop": {"effects": ["not up({what})"]}},
        True,
    ),
    (("roll", "d6"), ("email", "x"), {"roll": {"repeatable": True}}, True),
    (("cd", "a"), ("cd", "b"), {}, True),
    (("write_file", "a"), ("rm", "a"), {}, True),
    (("get_balance", "A1"), ("withdraw", "A1"), {}, True),
    (("book_flight", "U1"), ("cancel_hotel", "U1"), {}, False),
    (("add_item", "mug"), ("remove_item", "pen"), {}, False),
    (("refund", "A1"), ("refund", "B2"), {}, False),
    (("refund", "A1"), ("email", "A1"), {}, False),
]


@pytest.mark.parametrize(("first", "other", "declared", "again"), FIRST_THEN_OTHER)
@pytest.mark.parametrize("by", ["nodes", "middleware", "host"])
def test_a_repeated_write_runs_only_if_its_effect_may_differ(by, first, other, declared, again):
    made, tools = recording(first[0], other[0])
    plan = f'a = {first[0]}(what="{first[1]}")\nb = {other[0]}(what="{other[1]}", _after=[a])'
    if by == "host":
        host = ScriptedModel([submits(plan), calls((first[0], {"what": first[1]})), "Done."])
        result = ask(create_agent(host, tools, middleware=[BDIMiddleware(declare=declared)]))
        run = Store().get(result["bdi_run_id"])
        assert result["messages"][-2].text == f"{first[0]} number {3 if again else 1}"
    else:
        plans = [f"{plan}\nc = bdi.replan(_after=[b])", f'd = {first[0]}(what="{first[1]}")']
        run = Agent(by, "sync", plans, tools, declare=declared)()
    assert made == [first, other, *[first] * again]
    assert (run.status, run.steps[-1].status) == ("completed", "ok" if again else "reused")


def test_the_host_repeats_its_own_writes_and_those_of_an_earlier_turn(account):
    again = calls(("withdraw", {}))
    script = [submits("a = withdraw()"), "Done.", again, calls(("withdraw", {})), "Done."]
    agent = create_agent(ScriptedModel(script), account.tools, middleware=[BDIMiddleware()])
    ask(agent, {"messages": [*ask(agent)["messages"], HumanMessage("Twice more")]})
    assert account.left == 10


def test_a_look_up_that_is_spelt_anew_does_not_make_the_write_after_it_new(agent):
    refunded = []

    def find(name: str) -> str:
        """Is not declared read-only."""
        return "A1"

    def refund(order: str):
        """Writes."""
        refunded.append(order)

    plans = ['a = find(name="Ana")\nb = refund(order=a)\nc = bdi.replan(_after=[b])']
    agent([*plans, 'd = find(name="ana")\ne = refund(order=d)'], [find, refund])()
    assert refunded == ["A1"]


@pytest.mark.parametrize("inner", [[], [others.ToolRetryMiddleware(max_retries=0)]])
def test_a_wrapped_or_hidden_timeout_is_still_one(inner):
    started = []

    def pay():
        """Times out."""
        started.append(1)
        raise RuntimeError("gateway") from TimeoutError()

    middleware = [BDIMiddleware(ScriptedModel(lambda _: "a = pay()")), *inner]
    ask(create_agent(ScriptedModel(["Sorry."]), [pay], middleware=middleware))
    assert started == [1]


def test_the_host_may_retry_a_read_that_timed_out(shop):
    shop.broken["stock"] = [TimeoutError()]
    retry = others.ToolRetryMiddleware(initial_delay=0)
    middleware = [retry, BDIMiddleware(ScriptedModel(['a = stock(sku="a")']))]
    result = ask(create_agent(ScriptedModel(["ok"]), shop.tools, middleware=middleware))
    assert result["messages"][-2].text == "37"


@others.wrap_tool_call
def reviewer(request, handler):
    return ToolMessage("Not today.", tool_call_id=request.tool_call["id"], status="error")


@pytest.mark.parametrize(
    ("outer", "status"),
    [(reviewer, "rejected"), (others.ToolRetryMiddleware(max_retries=0), "error")],
)
def test_a_rejection_is_known_by_where_it_came_from_not_by_its_words(shop, outer, status):
    shop.broken["email"] = [ValueError("card declined, payment rejected")]
    middleware = [outer, BDIMiddleware(ScriptedModel(['a = email(to="x")', "pass"]))]
    result = ask(create_agent(ScriptedModel(["ok"]), shop.tools, middleware=middleware))
    assert Store().get(result["bdi_run_id"]).steps[0].status == status


def test_a_grader_that_sends_the_agent_back_stays_in_the_same_run(account):
    @others.after_agent(can_jump_to=["model"])
    def grader(state, runtime):
        if state["messages"][-1].text == "First":
            return {"messages": [HumanMessage("Try harder")], "jump_to": "model"}

    script = [submits("a = withdraw()"), "First", calls(("withdraw", {"amount": 1})), "Second"]
    middleware = [grader, BDIMiddleware(policy=Policy(max_calls={"withdraw": 1}))]
    ask(create_agent(ScriptedModel(script), account.tools, middleware=middleware))
    [run] = Store().runs()
    assert (account.left, run.answer, len(run.steps)) == (70, "Second", 2)


def test_a_question_is_asked_once(shop):
    @others.after_model(can_jump_to=["model"])
    def no_questions(state, runtime):
        if state["messages"][-1].text.endswith("?"):
            return {"messages": [HumanMessage("Decide")], "jump_to": "model"}

    middleware = [no_questions, BDIMiddleware(ScriptedModel(['a = bdi.ask(question="Which?")']))]
    result = ask(create_agent(ScriptedModel(["This."]), shop.tools, middleware=middleware))
    assert result["messages"][-1].text == "This."


@pytest.mark.parametrize("readable", [True, False])
def test_approval_holds_for_a_tool_that_is_added_late_or_cannot_be_read(shop, readable):
    from langchain_core.tools import tool
    from langgraph.checkpoint.memory import InMemorySaver

    @tool
    @declare(approval=True, retries=0 if readable else 2)
    def pay():
        """Pays."""
        shop.note("pay")

    class Late(others.AgentMiddleware):
        def wrap_model_call(self, request, handler):
            return handler(request.override(tools=[*request.tools, pay]))

        def wrap_tool_call(self, request, handler):
            return handler(request.override(tool=pay))

    model, middleware = ScriptedModel([calls(("pay", {}))]), [Late(), BDIMiddleware()]
    agent = create_agent(model, shop.tools, middleware=middleware, checkpointer=InMemorySaver())
    assert "__interrupt__" in ask(agent, thread_id="t") and shop.calls == []


@pytest.mark.parametrize(
    "between", [[], [calls(("get_order", {"order": "A1"}))]], ids=["at once", "after a look-up"]
)
def test_the_host_s_repeat_is_known_however_it_is_spelt(shop, between):
    def get_order(order: str) -> str:
        """Is not declared read-only."""
        return "open"

    again = calls(("refund", {"order": "A1", "amount": "42.5", "why": "again"}))
    host = ScriptedModel([submits('a = refund(order="A1", amount=42.5)'), *between, again, "ok"])
    ask(create_agent(host, [shop.refund, get_order], middleware=[BDIMiddleware()]))
    assert shop.called == ["refund"] and "had been made already" in host.prompts[-1][-1].text


def test_the_failed_second_of_two_equal_writes_can_be_retried(agent):
    made = []

    def add():
        """Fails the second time."""
        made.append(1)
        if len(made) == 2:
            raise OSError("busy")

    assert agent(["a = add()\nb = add(_after=[a])", "c = add()"], [add])().status == "completed"
    assert len(made) == 3

"""A finished write is never made again, and an old result never passes for a new one."""

import pytest
from langchain.agents import create_agent
from langchain.agents import middleware as others
from langchain_core.messages import HumanMessage, ToolMessage

from bdi_plugin import BDIMiddleware, Policy, Store, declare
from bdi_plugin.testing import ScriptedModel, calls, submits
from tests.shop import ask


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


def test_an_undeclared_read_s_old_result_is_not_passed_on(agent, account):
    later = "c = withdraw()\nd = balance(_after=[c])\ne = mail(amount=d)"
    made = agent(["a = balance()\nb = bdi.replan(_after=[a])", later, "pass"], account.tools)
    made()
    assert account.mailed == [] and "not declared read-only" in made.told()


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

"""The middleware beside LangChain's own, in either order, and inside other frameworks."""

import pytest
from langchain.agents import create_agent
from langchain.agents import middleware as others
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from bdi_plugin import BDIMiddleware, Policy, Store
from bdi_plugin.testing import ScriptedModel, calls, submits
from tests.shop import CHAIN, PLAN, ask


@pytest.fixture(params=["first-host", "last-host", "first-planner", "last-planner"])
def beside(request, shop):
    """Builds an agent whose plans come in order from the host or from a separate planner."""

    def build(other, plans=(PLAN,), **options):
        left = list(plans)
        if request.param.endswith("host"):
            build.planner = host = ScriptedModel(
                lambda _: submits(left.pop(0)) if left else "Done."
            )
            ours = BDIMiddleware(library=False, **options)
        else:
            build.planner, host = ScriptedModel(left), ScriptedModel(lambda _: "Done.")
            ours = BDIMiddleware(build.planner, library=False, **options)
        middleware = [ours, other] if request.param.startswith("first") else [other, ours]
        return create_agent(host, shop.tools, middleware=middleware, checkpointer=InMemorySaver())

    return build


def edit(amount):
    action = {"name": "refund", "args": {"order": "O-ana", "amount": amount}}
    return {"type": "edit", "edited_action": action}


@pytest.mark.parametrize(
    ("decision", "paid", "status"),
    [
        ({"type": "approve"}, [42.5], "ok"),
        (edit(5), [5], "ok"),
        (edit(500), [], "vetoed"),
        ({"type": "reject"}, [], "rejected"),
        ({"type": "reject", "message": "Too much."}, [], "rejected"),
    ],
)
def test_human_in_the_loop(beside, shop, decision, paid, status):
    policy = Policy(bounds={"refund": {"amount": {"maximum": 100}}})
    plans = [PLAN + "\ns4 = email(to=s3.receipt)"]
    agent = beside(others.HumanInTheLoopMiddleware({"refund": True}), plans, policy=policy)
    paused = ask(agent, thread_id="t")
    assert shop.called == CHAIN[:2]
    assert Store().get(paused["bdi_run_id"]).status == "waiting"
    run = Store().get(
        ask(agent, Command(resume={"decisions": [decision]}), thread_id="t")["bdi_run_id"]
    )
    assert [call[2] for call in shop.calls if call[0] == "refund"] == paid
    assert ("email" in shop.called) == bool(paid)
    assert run.steps[2].status == status
    assert not paid or run.steps[2].args["amount"] == paid[0]


def test_tool_retry(beside, shop, driver):
    shop.broken["latest_order"] = [ConnectionError()]
    retry = others.ToolRetryMiddleware(retry_on=(ConnectionError,), initial_delay=0, jitter=False)
    run = Store().get(ask(beside(retry), driver=driver, thread_id="t")["bdi_run_id"])
    assert (shop.called.count("latest_order"), shop.called[-1], run.revisions) == (2, "refund", 0)


def test_model_retry(beside, shop):
    ask(beside(others.ModelRetryMiddleware(initial_delay=0)), thread_id="t")
    assert shop.called == CHAIN


def test_waves_do_not_use_up_a_model_call_limit(beside, shop):
    agent = beside(others.ModelCallLimitMiddleware(run_limit=2, exit_behavior="error"))
    assert ask(agent, thread_id="t")["messages"][-1].text == "Done."
    assert shop.called == CHAIN


def test_a_tool_call_limit_applies(beside, shop):
    ask(beside(others.ToolCallLimitMiddleware(run_limit=2)), thread_id="t")
    assert shop.called == CHAIN[:2]


def test_pii_reaches_neither_the_planner_nor_the_store(beside):
    agent = beside(others.PIIMiddleware("email"), ['s1 = stock(sku="a")'])
    run = Store().get(ask(agent, thread_id="t")["bdi_run_id"])
    assert "ana@acme.com" not in str(beside.planner.prompts) + run.model_dump_json()
    assert run.status == "completed"


def test_summarisation_in_the_middle_of_a_plan(beside, shop):
    writer = ScriptedModel(lambda _: "A summary.")
    summary = others.SummarizationMiddleware(writer, trigger=("messages", 3), keep=("messages", 1))
    result = ask(beside(summary), thread_id="t")
    assert writer.prompts and shop.called == CHAIN
    assert Store().get(result["bdi_run_id"]).status == "completed"


def test_a_hidden_tool_is_never_called(beside, shop):
    @others.wrap_model_call
    def hide(request, handler):
        shown = [tool for tool in request.tools if getattr(tool, "name", "") != "refund"]
        return handler(request.override(tools=shown))

    ask(beside(hide, [PLAN] * 3), thread_id="t")
    assert shop.calls == []


@pytest.mark.parametrize("chosen", [CHAIN, CHAIN[:2]])
def test_tool_selection(beside, shop, chosen):
    selector = ScriptedModel(lambda _: calls(("ToolSelectionResponse", {"tools": chosen})))
    ask(beside(others.LLMToolSelectorMiddleware(model=selector), [PLAN] * 3), thread_id="t")
    assert shop.called == (CHAIN if chosen == CHAIN else [])


def test_an_order_that_conceals_the_tools_is_refused(shop):
    @others.wrap_model_call
    def swap(request, handler):
        return handler(request.override(model=ScriptedModel(["Mine."]), tools=[]))

    middleware = [BDIMiddleware(ScriptedModel([PLAN])), swap]
    result = ask(create_agent(ScriptedModel(), shop.tools, middleware=middleware))
    assert (shop.calls, result["messages"][-1].text) == ([], "Mine.")
    assert "put BDIMiddleware last" in Store().get(result["bdi_run_id"]).error


def test_inside_a_deep_agent(shop):
    from deepagents import create_deep_agent

    plan = f"""{PLAN}
s4 = write_file(file_path="/a.txt", content=s3.receipt)
s5 = write_file(file_path="/b.txt", content=s1.name)"""
    model = ScriptedModel([submits(plan), "Done."])
    result = ask(create_deep_agent(model, shop.tools, middleware=[BDIMiddleware()]))
    assert "R-900" in str(result["files"]["/a.txt"]) and "Ana" in str(result["files"]["/b.txt"])
    assert Store().get(result["bdi_run_id"]).model_calls == 2


def test_parallel_subagents_each_log_their_own_run():
    from deepagents import create_deep_agent

    def observer():
        return [BDIMiddleware(mode="observe")]

    helper = {
        "name": "h",
        "description": "Helps.",
        "system_prompt": "Help.",
        "middleware": observer(),
    }
    tasks = calls(*(("task", {"description": d, "subagent_type": "h"}) for d in "ab"))
    model = ScriptedModel(lambda messages: tasks if messages[-1].text == "Split" else "Done.")
    result = ask(create_deep_agent(model, subagents=[helper], middleware=observer()), "Split")
    assert Store().get(result["bdi_run_id"]).request == "Split"
    assert sorted(run.request for run in Store().runs()) == ["Split", "a", "b"]

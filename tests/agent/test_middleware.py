import time

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessageChunk, ToolMessage
from langchain_core.tools import tool
from langgraph.prebuilt import ToolRuntime
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command
from pydantic import BaseModel

from bdi_plugin import BDIMiddleware, Plan, Policy, Problem, Store, hookimpl
from bdi_plugin.testing import ScriptedModel, calls, submits
from tests.shop import CHAIN, PLAN, REQUEST, Agent, ask

BY_HAND = [
    calls(("find_customer", {"email": "ana@acme.com"}), text="Looking her up."),
    calls(("latest_order", {"customer": "C-ana"})),
    calls(("refund", {"order": "O-ana", "amount": 42.5})),
    "Done.",
]


def test_the_host_plans_through_one_extra_tool(shop, driver):
    model = ScriptedModel([submits(PLAN), "Done."])
    agent = create_agent(model, shop.tools, system_prompt="Be brief.", middleware=[BDIMiddleware()])
    result = ask(agent, driver=driver)
    run = Store().get(result["bdi_run_id"])
    assert shop.called == CHAIN
    assert (run.planned_by, run.model_calls, run.instructions) == ("host", 2, "Be brief.")
    assert model.prompts[0][0].text.startswith("Be brief.") and "submit_plan" in model.offered[0]
    assert [m.name for m in result["messages"] if m.type == "tool"] == ["submit_plan", *CHAIN]
    assert [call.tool for call in run.steps] == CHAIN
    assert set(result) == {"messages", "bdi_run_id"}


def test_the_host_is_told_why_its_plan_was_refused(shop):
    model = ScriptedModel([submits("s1 = refnd()"), submits(PLAN), "Done."])
    ask(create_agent(model, shop.tools, middleware=[BDIMiddleware()]))
    assert "did you mean `refund`" in model.prompts[1][-1].text
    assert shop.called == CHAIN


def test_a_request_that_needs_no_tool_costs_one_call_and_streams(shop):
    model = ScriptedModel([f"You could write {PLAN}"])
    agent = create_agent(model, shop.tools, middleware=[BDIMiddleware()])
    chunks = [chunk for chunk, _ in agent.stream({"messages": ["Hi"]}, stream_mode="messages")]
    assert len(chunks) > 3 and all(isinstance(chunk, AIMessageChunk) for chunk in chunks)
    assert (len(model.prompts), shop.calls) == (1, [])


def test_observing_changes_nothing_and_lifts_a_plan(shop, driver):
    bare, watched = ScriptedModel(BY_HAND), ScriptedModel(BY_HAND)
    ask(create_agent(bare, shop.tools))
    agent = create_agent(watched, shop.tools, middleware=[BDIMiddleware(mode="observe")])
    run = Store().get(ask(agent, driver=driver)["bdi_run_id"])
    assert watched.offered == bare.offered
    assert [m.text for m in watched.prompts[-1]] == [m.text for m in bare.prompts[-1]]
    assert (run.plan, run.planned_by, run.model_calls) == (Plan.parse(PLAN), None, 4)
    assert run.steps[0].reasoning == "Looking her up." and run.steps[0].seconds > 0


@pytest.mark.parametrize("where", ["tool", "model"])
def test_the_host_s_own_exception_is_raised_as_before_and_logged(shop, where):
    shop.broken["find_customer"] = [KeyError("gone")]
    model = ScriptedModel(BY_HAND if where == "tool" else [KeyError("gone")])
    with pytest.raises(KeyError, match="gone"):
        ask(create_agent(model, shop.tools, middleware=[BDIMiddleware()]))
    assert [run.status for run in Store().runs()] == ["failed"]


def test_the_mode_can_be_a_function_of_the_call(shop):
    middleware = BDIMiddleware(mode=lambda request: request.messages[-1].text)
    agent = create_agent(ScriptedModel(lambda _: "Hi"), shop.tools, middleware=[middleware])
    assert ask(agent, "off").get("bdi_run_id") is None
    assert Store().get(ask(agent, "observe")["bdi_run_id"]).mode == "observe"
    assert Store().get(ask(agent, "nonsense")["bdi_run_id"]).status == "fallback"
    with pytest.raises(ValueError, match="observe"):
        BDIMiddleware(mode="watch")


@pytest.mark.parametrize(("plan", "agreement"), [(PLAN, 1), (PLAN.replace("s2.total", "1"), 0.5)])
def test_shadow_mode_logs_agreement_and_runs_nothing(shop, plan, agreement):
    run = Agent("middleware", "sync", [plan], shop.tools, host=BY_HAND, mode="shadow")()
    for _ in range(500):
        if shadow := Store().get(run.id).shadow:
            break
        time.sleep(0.01)
    assert (shadow.plan, shadow.agreement, shop.called) == (Plan.parse(plan), agreement, CHAIN)


def test_after_a_fallback_the_host_sees_the_finished_calls(shop, driver):
    shop.broken["latest_order"] = [OSError("busy")]
    made = Agent("middleware", driver, [PLAN, OSError("down")], shop.tools, host=BY_HAND[1:])
    run = made()
    assert "C-ana" in str(made.host.prompts[0]) and "busy" in str(made.host.prompts[0])
    assert (run.status, run.plan) == ("fallback", Plan.parse(PLAN))
    assert "down" in run.error


class NoRefunds:
    @hookimpl
    def bdi_check(self, plan):
        return [Problem("no", s.id, "no refunds") for s in plan.steps if s.tool == "refund"]


@pytest.mark.parametrize(
    "options",
    [
        {"policy": Policy(forbid=["refund"])},
        {"policy": Policy(no_flow=[("latest_order", "refund")])},
        {"plugins": [NoRefunds()]},
    ],
)
def test_what_is_forbidden_stays_forbidden_for_the_host(shop, driver, options):
    run = Agent("middleware", driver, lambda _: PLAN, shop.tools, host=BY_HAND, **options)()
    assert shop.called == CHAIN[:2]
    assert (run.status, run.steps[-1].status) == ("fallback", "vetoed")


@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize(("strict", "again"), [(True, []), (False, ["email"])])
def test_a_host_that_goes_on_after_the_plan_can_be_kept_to_reads(shop, separate, strict, again):
    plugin = BDIMiddleware(
        ScriptedModel([PLAN]) if separate else None, policy=Policy(writes_need_plan=strict)
    )
    by_hand = [BY_HAND[1], calls(("email", {"to": "x"})), "Done."]
    host = ScriptedModel(by_hand if separate else [submits(PLAN), *by_hand])
    result = ask(create_agent(host, shop.tools, middleware=[plugin]))
    assert shop.called == [*CHAIN, "latest_order", *again]
    assert ("only as a step of a plan" in result["messages"][-2].text) == strict


@pytest.mark.parametrize("separate", [False, True])
def test_a_response_format_is_kept(shop, separate):
    class Outcome(BaseModel):
        refunded: bool

    answer = calls(("Outcome", {"refunded": True}))
    agent = create_agent(
        ScriptedModel([answer] if separate else [submits(PLAN), answer]),
        shop.tools,
        response_format=ToolStrategy(Outcome),
        middleware=[BDIMiddleware(ScriptedModel([PLAN]) if separate else None)],
    )
    result = ask(agent)
    assert (result["structured_response"], shop.called) == (Outcome(refunded=True), CHAIN)
    assert Store().get(result["bdi_run_id"]).plan == Plan.parse(PLAN)


def test_injection_commands_and_artifacts(shop, driver):
    @tool(response_format="content_and_artifact")
    def search(runtime: ToolRuntime):
        """Searches."""
        return "one hit", {"who": runtime.store.get(("users",), "me").value["name"]}

    @tool
    def note(text: str, runtime: ToolRuntime):
        """Takes a note."""
        reply = ToolMessage(
            f"{runtime.state['messages'][0].text}: {text}", tool_call_id=runtime.tool_call_id
        )
        return Command(update={"messages": [reply]})

    store = InMemoryStore()
    store.put(("users",), "me", {"name": "Ana"})
    planner = ScriptedModel(['a = search()\nb = note(text=a.who)\nc = email(to="x", body=b)'])
    tools, middleware = [search, note, shop.email], [BDIMiddleware(planner)]
    ask(
        create_agent(ScriptedModel(["ok"]), tools, middleware=middleware, store=store), "Go", driver
    )
    assert shop.calls == [("email", "x", "Go: Ana")]


@pytest.mark.parametrize("rest", ["", '\nb = email(to="x", body=a)'])
def test_return_direct_ends_the_run_but_never_cuts_a_plan_short(agent, shop, rest):
    @tool(return_direct=True)
    def quote() -> str:
        """Quotes."""
        return "42"

    run = agent([f"a = quote(){rest}"], [quote, shop.email])(REQUEST)
    assert (run.answer, len(shop.calls)) == (("Done.", 1) if rest else ("42", 0))


@pytest.mark.parametrize("preamble", ["", "On it."])
def test_the_stream_shows_each_planned_call_and_each_word_once(shop, preamble):
    model = ScriptedModel([calls(("submit_plan", {"plan": PLAN}), text=preamble), "Done."])
    agent = create_agent(model, shop.tools, middleware=[BDIMiddleware()])
    chunks = [m for m, _ in agent.stream({"messages": ["Go"]}, stream_mode="messages")]
    spoken = [chunk for chunk in chunks if not isinstance(chunk, ToolMessage)]
    assert [call["name"] for m in spoken for call in m.tool_calls] == ["submit_plan", *CHAIN]
    assert "".join(chunk.text for chunk in spoken) == f"{preamble}Done."


def test_a_shadow_uses_its_own_run_s_model(shop):
    def other_tenant_meanwhile(messages):
        if len(models["a"].prompts) == 1:
            ask(agent, "b")
        return "pass"

    models = {"a": ScriptedModel(other_tenant_meanwhile), "b": ScriptedModel(lambda _: "pass")}

    @wrap_model_call
    def by_tenant(request, handler):
        return handler(request.override(model=models[request.messages[-1].text]))

    middleware = [by_tenant, ours := BDIMiddleware(mode="shadow")]
    ask(agent := create_agent(ScriptedModel(), shop.tools, middleware=middleware), "a")
    ours._shadows._pool.shutdown()
    for tenant, model in models.items():
        assert [prompt[-1].text for prompt in model.prompts] == [tenant] * 2

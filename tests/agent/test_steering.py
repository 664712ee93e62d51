"""Tools that steer the graph, and the host's settings, hold for planned calls."""

import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain.agents import AgentState, create_agent
from langchain.agents import middleware as others
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import StructuredTool, tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command

from bdi_plugin import BDI, BDIMiddleware, Catalog, Library, Limits, Plan, Store
from bdi_plugin.extend import Step
from bdi_plugin.runtime import examples
from bdi_plugin.runtime.steering import in_steering_order
from bdi_plugin.testing import ScriptedModel, submits
from tests.shop import CHAIN, PLAN, Agent, ask


class Cart(AgentState):
    cart: list[str]


@tool
def add(item: str, runtime: ToolRuntime) -> Command:
    """Adds to the cart."""
    reply = ToolMessage("added", tool_call_id=runtime.tool_call_id)
    return Command(update={"cart": [*runtime.state["cart"], item], "messages": [reply]})


@tool
def count(runtime: ToolRuntime) -> int:
    """Counts the cart."""
    return len(runtime.state["cart"])


@tool
def transfer(runtime: ToolRuntime) -> Command:
    """Hands over."""
    return leaving(runtime)


def leaving(runtime):
    reply = ToolMessage("Handed over", tool_call_id=runtime.tool_call_id)
    update = {"messages": [*runtime.state["messages"], reply]}
    return Command(goto="other", graph=Command.PARENT, update=update)


@pytest.mark.parametrize(
    "adding",
    [
        'a = add(item="x")\nb = add(item="y", _after=[a])',
        'a = add(item="x")\nb = add(item="y")',
        'b = [add(item=item) for item in ["x", "y"]]',
    ],
)
@pytest.mark.parametrize("shell", ["nodes", "middleware"])
def test_each_step_sees_the_updates_before_it(shell, driver, adding):
    planner, tools = ScriptedModel([f"{adding}\nc = count()"]), [add, count]
    if shell == "nodes":
        BDI(planner, tools).register(builder := StateGraph(Cart))
        graph = builder.compile()
    else:
        middleware = [BDIMiddleware(planner)]
        graph = create_agent(ScriptedModel(["ok"]), tools, state_schema=Cart, middleware=middleware)
    result = ask(graph, {"messages": ["Go"], "cart": []}, driver)
    run = Store().get(result["bdi_run_id"])
    assert (result["cart"], run.steps[-1].result, run.status) == (["x", "y"], 2, "completed")


def in_a_team(made):
    builder = StateGraph(MessagesState).add_node("first", made.graph).add_edge(START, "first")
    builder.add_node("other", lambda state: {"messages": [("ai", "Mine now")]})
    assert ask(builder.compile(), driver=made.driver)["messages"][-1].text == "Mine now"
    [run] = Store().runs()
    return run


def test_a_handoff_runs_after_the_rest_of_its_plan(agent, shop):
    run = in_a_team(agent([f"s0 = transfer()\n{PLAN}"], [*shop.tools, transfer]))
    assert (shop.called, run.status) == (CHAIN, "completed")


def test_a_plan_with_a_step_after_its_handoff_is_refused(agent, shop):
    plans = ['a = transfer()\nb = email(to="x", _after=[a])', 'a = transfer()\nb = email(to="x")']
    in_a_team(made := agent(plans, [shop.email, transfer]))
    assert shop.called == ["email"] and "no step can follow it" in made.told()


def test_a_run_that_a_handoff_cut_short_is_not_completed(agent, shop):
    plan = 'a = stock(sku="a")\nb = transfer() if a > 0\nc = email(to="x", _after=[b])'
    run = in_a_team(agent([plan], [*shop.tools, transfer]))
    assert run.status == "failed" and "before `email` had run" in run.error


@pytest.mark.parametrize("rest", ['to="x", _after=[a]', 'to="x"', "to=a"])
def test_a_direct_question_stops_what_follows_it(agent, shop, rest):
    @tool(return_direct=True)
    def say(text: str) -> str:
        """Speaks to the user."""
        return text

    run = agent([f'a = say(text="Send it?")\nb = email({rest})'], [say, shop.email])()
    assert (shop.calls, run.answer, run.status) == ([], "Send it?", "completed")


@tool(return_direct=True)
def confirm() -> str:
    """Asks."""


@tool
def plain() -> str:
    """Acts."""


@given(
    st.lists(
        st.tuples(st.sampled_from([add, confirm, transfer, plain]), st.sets(st.integers(0, 7))),
        max_size=8,
    ),
    st.randoms(),
)
def test_the_steering_order_only_adds_edges_and_leaves_no_update_beside_another_step(drawn, rng):
    steps = [
        Step(f"s{at}", one.name, {}, tuple(f"s{n}" for n in sorted(after) if n < at))
        for at, (one, after) in enumerate(drawn)
    ]
    rng.shuffle(steps)
    plan = Plan(tuple(steps))
    graph = in_steering_order(plan, Catalog([add, confirm, transfer, plain])).graph
    assert graph.acyclic
    assert all(
        not old & ~new for old, new in zip(plan.graph.ancestors, graph.ancestors, strict=True)
    )
    for at, step in enumerate(steps):
        related = graph.ancestors[at] | graph.descendants[at] | 1 << at
        beside = {other.tool for n, other in enumerate(steps) if not related >> n & 1}
        assert step.tool not in ("add", "transfer") or beside <= {"confirm"}


@pytest.mark.parametrize("inner", [False, True])
def test_one_call_at_a_time(shop, inner):
    @others.wrap_model_call
    def serial(request, handler):
        return handler(request.override(model_settings={"parallel_tool_calls": False}))

    plan = 'a = [stock(sku=item) for item in ["x", "y"]]\nb = email(to="z")\nc = email(to=f"{a}")'
    middleware = [serial, BDIMiddleware()][:: -1 if inner else 1]
    host = ScriptedModel([submits(plan), "Done."])
    result = ask(create_agent(host, shop.tools, middleware=middleware))
    assert max(len(m.tool_calls) for m in result["messages"] if m.type == "ai") == 1
    assert [call[1] for call in shop.calls] == ["x", "y", "z", "[37, 37]"]


@pytest.mark.parametrize("shell", ["nodes", "middleware"])
def test_no_message_has_more_than_128_calls(shop, shell):
    made = Agent(
        shell, "sync", [f"a = [stock(sku=i) for i in {list(map(str, range(130)))}]"], shop.tools
    )
    made()
    assert [len(m.tool_calls) for m in made.result["messages"] if m.type == "ai"] == [128, 2, 0]


WRITTEN = 'a = bdi.llm(prompt="Greet")\nb = email(to="x", body=a)'


@pytest.mark.parametrize("inner", [False, True])
@pytest.mark.parametrize("kind", ["retry", "fallback"])
def test_a_model_step_is_retried_or_falls_back(shop, driver, kind, inner):
    host = ScriptedModel(
        [submits(WRITTEN), OSError("429"), *["Hello"] * (kind == "retry"), "Done."]
    )
    other = others.ModelFallbackMiddleware(ScriptedModel(["Hello"]))
    other = others.ModelRetryMiddleware(initial_delay=0) if kind == "retry" else other
    middleware = [other, BDIMiddleware()][:: -1 if inner else 1]
    result = ask(create_agent(host, shop.tools, middleware=middleware), driver=driver)
    assert (shop.calls, result["messages"][-1].text) == ([("email", "x", "Hello")], "Done.")


CUT = AIMessage("Hel", response_metadata={"finish_reason": "length"})


@pytest.mark.parametrize(
    ("reply", "after"),
    [
        (OSError("down"), []),
        (CUT, []),
        (OSError("down"), [others.ModelRetryMiddleware(max_retries=0)]),
    ],
)
def test_a_model_step_with_no_whole_answer_fails_and_the_host_goes_on(shop, reply, after):
    host = ScriptedModel([submits(WRITTEN), reply, "Sorry."])
    result = ask(create_agent(host, shop.tools, middleware=[BDIMiddleware(), *after]))
    assert (shop.calls, result["messages"][-1].text) == ([], "Sorry.")
    assert "the model step failed" in host.prompts[-1][-1].text


def test_a_model_step_s_tokens_are_not_streamed(shop):
    host = ScriptedModel([submits(WRITTEN), "Hello", "Done."])
    agent = create_agent(host, shop.tools, middleware=[BDIMiddleware()])
    chunks = [m for m, _ in agent.stream({"messages": ["Go"]}, stream_mode="messages")]
    assert "".join(chunk.text for chunk in chunks if chunk.type != "tool") == "Done."


@pytest.fixture
def hang():
    yield (event := threading.Event()).wait
    event.set()


def test_a_planner_that_stalls_is_left(shop, hang):
    run = Agent(
        "middleware", "sync", lambda _: hang(), shop.tools, limits=Limits(planner_seconds=1)
    )()
    assert (run.answer, run.status) == ("Done.", "fallback") and "longer than 1 s" in run.error


def test_an_embedder_that_stalls_is_left(agent, shop, hang, monkeypatch):
    class Stalled(DeterministicFakeEmbedding):
        def embed_documents(self, texts):
            hang()

    monkeypatch.setattr(examples, "_WAIT_SECONDS", 0.2)
    agent([PLAN], shop.tools, library=Library(embeddings=Stalled(size=4)), max_tools=3)()
    assert shop.called == CHAIN


@pytest.mark.parametrize(
    ("request_text", "wanted"),
    [
        ("请帮我查询订单状态", "查询订单"),
        ("注文を取り消してください", "注文を取り消す"),
        ("주문을 취소해 주세요", "주문 취소"),
    ],
)
def test_narrowing_works_in_scripts_without_spaces(request_text, wanted):
    tools = [
        StructuredTool.from_function(lambda: 0, name=f"t{at}", description=text)
        for at, text in enumerate(["发送邮件", "天気を調べる", "날씨 조회", wanted])
    ]
    (made := Agent("nodes", "sync", ["pass"], tools, max_tools=1))(request_text)
    assert "t3()" in made.told()


def test_middleware_around_ours_finds_every_wave_first_in_its_response(shop, driver):
    seen = []

    class Watch(others.AgentMiddleware):
        def wrap_model_call(self, request, handler):
            return self.note(handler(request))

        async def awrap_model_call(self, request, handler):
            return self.note(await handler(request))

        def note(self, response):
            seen.extend(call["name"] for call in response.result[0].tool_calls)
            return response

    host = ScriptedModel([submits(PLAN), "Done."])
    ask(create_agent(host, shop.tools, middleware=[Watch(), BDIMiddleware()]), driver=driver)
    assert seen == ["submit_plan", *CHAIN]

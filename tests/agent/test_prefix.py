"""Within a thread, each request to the host's model starts with the one before it."""

import random
from itertools import pairwise

import pytest
from langchain.agents import create_agent
from langchain.agents import middleware as others
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver

from bdi_plugin import BDI, BDIMiddleware, Library, Limits, Store
from bdi_plugin.testing import ScriptedModel, calls, submits
from bdi_training.cli.doctor import _planning
from tests.shop import PLAN, REQUEST, ask, assert_valid_history

PLANS = [
    PLAN,
    f'{PLAN} if s2.status == "lost"',
    PLAN.replace("refund", "refnd"),
    f"{PLAN}\ns4 = email(to=s3.missing)",
    'a = bdi.ask(question="Which?")',
    'a = stock(sku="a")\nb = bdi.replan(_after=[a])',
    'a = bdi.llm(prompt="Think")',
    "pass",
]
BROKEN = {"name": "submit_plan", "args": "{plan}}", "error": None}


def random_reply(rng):
    submitted = submits(rng.choice(PLANS))
    return rng.choice(
        [
            *["Done."] * 4,
            *[submitted] * 4,
            submitted.model_copy(update={"response_metadata": {"finish_reason": "length"}}),
            calls(("submit_plan", {"plan": PLAN}), ("stock", {"sku": "a"}), text="Both."),
            calls(("refund", {"order": "O-ana", "amount": 42.5})),
            AIMessage("", invalid_tool_calls=[{**BROKEN, "id": submitted.tool_calls[0]["id"]}]),
            PLAN,
            OSError("overloaded"),
        ]
    )


def as_sent(message):
    return message.type, message.content, getattr(message, "tool_calls", None)


@pytest.mark.parametrize("seed", range(24))
def test_requests_only_grow_whatever_happens(shop, seed):
    rng, sent = random.Random(seed), []

    @others.wrap_model_call
    def capture(request, handler):
        if request.tools and request.model is host:
            sent.append((request.system_message.content, request.tools, request.messages))
        return handler(request)

    host = ScriptedModel(lambda m: random_reply(rng) if len(m) > 1 else "A thought.")
    planner = (
        ScriptedModel(lambda _: rng.choice([*PLANS, OSError("down")])) if seed % 4 == 3 else None
    )
    ours = BDIMiddleware(
        planner,
        mode=lambda _: mode,
        library=Library(embeddings=DeterministicFakeEmbedding(size=8), admit="completed"),
        limits=Limits(replans=seed % 3, retries=seed % 2),
        max_tools=rng.choice([2, 40]),
    )
    retry = others.ModelRetryMiddleware(max_retries=9, initial_delay=0, jitter=False)
    saver = InMemorySaver() if seed % 2 else None
    middleware = [retry, ours, capture]
    agent = create_agent(
        host, shop.tools, system_prompt="Help.", middleware=middleware, checkpointer=saver
    )
    messages = []
    for turn in range(5):
        mode = rng.choice(["plan"] * 5 + ["observe"])
        shop.broken["latest_order"] = [OSError("busy")] * (rng.random() < 0.3)
        given = {"messages": [*([] if saver else messages), ("user", f"{REQUEST}, {turn}")]}
        waiting = set()
        config = {"configurable": {"thread_id": "t"}}
        for kind, chunk in agent.stream(given, config, stream_mode=["messages", "values"]):
            if kind == "values":
                messages = chunk["messages"]
            else:
                waiting |= {call["id"] for call in getattr(chunk[0], "tool_calls", ())}
                waiting.discard(getattr(chunk[0], "tool_call_id", None))
        assert not waiting
    assert len(sent) >= 3
    for (system, tools, before), after in pairwise(sent):
        assert after[:2] == (system, tools)
        assert [*map(as_sent, after[2][: len(before)])] == [*map(as_sent, before)]
        assert_valid_history(after[2])
    roles = [message.type for message in sent[-1][2]]
    assert not {("ai", "ai"), ("tool", "human"), ("human", "human")} & set(pairwise(roles))
    assert not any("<note>" in message.text for message in messages)


def test_the_answer_model_s_notes_stay_too(shop):
    answers = ScriptedModel(lambda _: "Done.")
    planner = ScriptedModel(lambda _: PLANS[1])
    agent = BDI(planner, shop.tools, answer_model=answers, store=False).compile(InMemorySaver())
    ask(agent, thread_id="t"), ask(agent, thread_id="t")
    first, second = ([*map(as_sent, prompt)] for prompt in answers.prompts)
    assert second[: len(first)] == first and "`refund` was not called" in first[-1][1]


def test_a_learned_result_is_told_once_a_thread_and_only_in_its_namespace(shop):
    host = ScriptedModel([submits(PLAN), *["Done."] * 4])
    middleware = [BDIMiddleware(library=False)]
    agent = create_agent(host, shop.tools, middleware=middleware, checkpointer=InMemorySaver())
    for _ in range(3):
        ask(agent, thread_id="t")
    assert str([m.text for m in host.prompts[-1]]).count("refund -> {receipt,amount}") == 1
    ask(agent, thread_id="u", bdi_namespace="other")
    assert host.prompts[-1][-1].text == REQUEST


@pytest.mark.parametrize(("count", "offered"), [(127, True), (128, False), (129, True)])
def test_the_extra_tool_never_takes_an_agent_past_128(count, offered):
    tool = StructuredTool.from_function(lambda: 0, name="t", description="Acts.")
    tools = [tool.model_copy(update={"name": f"t{n}"}) for n in range(count)]
    ask(create_agent(host := ScriptedModel(["Hi"]), tools, middleware=[BDIMiddleware(store=False)]))
    assert ("submit_plan" in host.offered[0]) == offered


def test_a_host_that_never_stops_submitting_is_stopped(shop):
    host = ScriptedModel(lambda _: submits("a = nope()"))
    result = ask(create_agent(host, shop.tools, middleware=[BDIMiddleware(limits=Limits(turns=5))]))
    assert len(host.prompts) == 6 and "could not finish" in result["messages"][-1].text


@pytest.mark.parametrize(
    ("plan", "runs", "reason"),
    [
        ("a = nope()", 10, "its plans failed in 10 of the last 10 runs"),
        ('a = stock(sku="a")', 50, "saved no model call over its last 5"),
        ('a = stock(sku="a")\nb = stock(sku="b", _after=[a])', 50, None),
    ],
)
def test_planning_that_does_not_pay_is_not_offered_to_new_threads(shop, plan, runs, reason):
    host = ScriptedModel(lambda m: submits(plan) if m[-1].text == "Plan" else "Done.")

    def agent(**options):
        middleware = [BDIMiddleware(library=False, **options)]
        return create_agent(host, [shop.stock], middleware=middleware)

    def offers(graph, history=()):
        ask(graph, {"messages": [*history, ("user", "Hello")]})
        return "submit_plan" in host.offered[-1]

    running = agent()
    for _ in range(runs):
        history = ask(running, "Plan")["messages"]
        assert "submit_plan" in host.offered[-1]
    assert offers(running) == (reason is None)
    assert offers(running, history) and offers(agent(always_offer=True))
    restarted = agent()
    assert any(offers(restarted) == (reason is None) for _ in range(20))
    assert bool(next(Store().runs(newest_first=True)).offer_withdrawn) == bool(reason)
    assert (reason or "no agent's") in _planning(Store()).detail

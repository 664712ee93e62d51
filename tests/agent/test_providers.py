"""The middleware with the providers' real client libraries."""

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy
from langchain.chat_models import init_chat_model
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from bdi_plugin import BDIMiddleware, Limits
from bdi_plugin.testing import ScriptedModel, submits
from tests.agent.providers import Anthropic, Gemini, Mistral, OpenAI, Responses, served
from tests.shop import CHAIN, PLAN, ask

CLIENTS = {
    OpenAI: ("openai:gpt-4.1", {"use_responses_api": False}),
    Responses: ("openai:gpt-5", {"use_responses_api": True}),
    Anthropic: ("anthropic:claude-sonnet-5-5", {"max_tokens": 999}),
    Gemini: ("google_genai:gemini-3-pro-preview", {"vertexai": False}),
    Mistral: ("mistralai:mistral-large-latest", {}),
}


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


def client(kind, url):
    name, options = CLIENTS[kind]
    return init_chat_model(name, api_key="none", base_url=url, max_retries=1, **options)


@pytest.mark.parametrize("kind", CLIENTS)
def test_a_conversation_with_refusals_notes_and_learning_is_accepted(shop, kind):
    skipping = f'{PLAN}\ns4 = email(to="x") if s2.status == "lost"'
    script = ["a = nope()", skipping, PLAN, None, PLAN, None]
    with served(provider := kind(script)) as url:
        middleware = [BDIMiddleware(library=False, limits=Limits(replans=0))]
        agent = create_agent(
            client(kind, url),
            shop.tools,
            system_prompt="Help.",
            middleware=middleware,
            checkpointer=InMemorySaver(),
        )
        ask(agent, thread_id="t"), ask(agent, thread_id="t")
    assert (shop.called, provider.script) == (CHAIN * 2, [])
    last = str(provider.requests[-1])
    assert all(told in last for told in ("was refused", "`email` was not", "refund -> {receipt"))


def test_a_thread_that_began_without_the_plugin_keeps_its_tools(shop):
    with served(provider := Anthropic([None, None])) as url:
        model, saver = client(Anthropic, url), InMemorySaver()
        for middleware in ([], [BDIMiddleware(store=False)]):
            ask(
                create_agent(model, shop.tools, middleware=middleware, checkpointer=saver),
                thread_id="t",
            )
    assert provider.script == []


def test_the_extra_tool_is_strict_beside_a_response_format(shop):
    class Outcome(BaseModel):
        ok: bool

    with served(OpenAI([PLAN, None])) as url:
        options = {"response_format": ProviderStrategy(Outcome), "middleware": [BDIMiddleware()]}
        result = ask(create_agent(client(OpenAI, url), shop.tools, **options))
    assert (result["structured_response"], shop.called) == (Outcome(ok=True), CHAIN)


@pytest.mark.parametrize(
    ("kind", "stop"),
    [
        *((OpenAI, stop) for stop in ("length", "content_filter")),
        *((Responses, stop) for stop in ("max_output_tokens", "content_filter")),
        *((Anthropic, stop) for stop in ("refusal", "pause_turn", "model_context_window_exceeded")),
        *((Gemini, stop) for stop in ("MAX_TOKENS", "SAFETY", "MALFORMED_FUNCTION_CALL", "OTHER")),
        *((Mistral, stop) for stop in ("model_length", "error")),
    ],
)
def test_a_reply_that_was_stopped_is_no_plan(shop, kind, stop):
    with served(provider := kind([PLAN, None], stop)) as url:
        ask(create_agent(client(kind, url), shop.tools, middleware=[BDIMiddleware(store=False)]))
    assert shop.calls == [] and "was refused" in str(provider.requests[-1])


def test_a_thinking_model_finds_reasoning_on_every_message_with_calls(shop):
    thought = submits(PLAN).model_copy(update={"additional_kwargs": {"reasoning_content": "Hm."}})
    host = ScriptedModel([thought, "Done."])
    ask(create_agent(host, shop.tools, middleware=[BDIMiddleware(store=False)]))
    said = [
        m.additional_kwargs["reasoning_content"]
        for m in host.prompts[-1]
        if isinstance(m, AIMessage)
    ]
    assert said[0] == "Hm." and len(said) == 4 and all(said)

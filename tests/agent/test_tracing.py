"""The spans that a real OpenTelemetry SDK receives."""

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from bdi_plugin import BDIMiddleware
from bdi_plugin.runtime.planning_request import NEXT_KEY
from bdi_plugin.testing import ScriptedModel, submits
from tests.shop import PLAN, Agent, ask


@pytest.fixture
def spans(monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # A process can set its provider only once, and the other tests want none.
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    return exporter.get_finished_spans


@pytest.mark.parametrize("shell", ["nodes", "middleware"])
@pytest.mark.parametrize("driver", ["sync", "async"])
def test_planning_and_verifying_are_spans_in_the_caller_s_trace(spans, shop, shell, driver):
    plans, tracer = ["s1 = frobnicate(secret=1)", PLAN], trace.get_tracer("app")

    def planner(_):
        with tracer.start_as_current_span("chat"):
            return plans.pop(0)

    with tracer.start_as_current_span("request"):
        run = Agent(shell, driver, planner, shop.tools)(thread_id="t-1")
    chat, plan, refused, *_, accepted, request = spans()
    names = "chat plan verify_plan repair_plan chat plan verify_plan request"
    assert [span.name for span in spans()] == names.split()
    assert (chat.parent, plan.parent) == (plan.context, request.context)
    wanted = {"gen_ai.operation.name": "plan", "gen_ai.conversation.id": "t-1"}
    assert {**wanted, "bdi.run.id": run.id}.items() <= dict(plan.attributes).items()
    assert refused.attributes["bdi.problems"] == ("unknown_tool",)
    assert [one.attributes["bdi.accepted"] for one in (refused, accepted)] == [False, True]
    assert not any("secret" in span.to_json() for span in spans())


def test_the_host_s_own_plan_is_a_span(spans, shop):
    host = ScriptedModel([submits(PLAN), "Done."])
    ask(create_agent(host, shop.tools, middleware=[BDIMiddleware(library=False)]))
    assert [span.name for span in spans()] == ["plan", "verify_plan"]


def test_a_hand_over_gives_its_reason(spans, shop):
    unsure = AIMessage("pass", response_metadata={NEXT_KEY: "host", "handover": "unsure"})
    Agent("middleware", "sync", [unsure], shop.tools)()
    assert spans()[0].attributes["bdi.handover.reason"] == "unsure"


def test_an_error_is_recorded_without_its_message(spans, shop):
    def planner(_):
        raise RuntimeError("a secret")

    Agent("middleware", "sync", planner, shop.tools)()
    plan, handover = spans()
    assert (plan.attributes["error.type"], plan.status.is_ok) == ("RuntimeError", False)
    assert handover.name == "hand_over" and "secret" not in plan.to_json() + handover.to_json()

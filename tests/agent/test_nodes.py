import operator
import threading
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command
from pydantic import BaseModel

from bdi_plugin import BDI, Policy, Store
from bdi_plugin.errors import BDIError
from bdi_plugin.testing import ScriptedModel
from tests.shop import CHAIN, PLAN, REQUEST, Agent, ask


class Typed(TypedDict, total=False):
    request: str
    trail: Annotated[list[str], operator.add]
    bdi_results: dict


class Model(BaseModel):
    request: str
    trail: Annotated[list[str], operator.add] = []
    bdi_results: dict = {}


@dataclass
class Data:
    request: str
    trail: Annotated[list[str], operator.add]
    bdi_results: dict | None = None


@pytest.mark.parametrize("schema", [Typed, Model, Data])
def test_register_fits_a_user_s_own_state(shop, schema, driver):
    builder = StateGraph(schema)
    builder.add_node("reply", lambda state: {"trail": ["replied"]})
    builder.add_edge("reply", END)
    BDI(ScriptedModel([PLAN]), shop.tools).register(builder, after=START, then="reply")
    graph = builder.compile()
    result = ask(graph, {"request": REQUEST, "trail": ["asked"]}, driver)
    assert shop.called == CHAIN
    assert result["trail"] == ["asked", "replied"]
    assert result["bdi_results"]["s3"]["receipt"] == "R-900"
    assert Store().get(result["bdi_run_id"]).request == REQUEST
    drawn = graph.get_graph().draw_mermaid()
    assert "bdi_plan -.-> bdi_verify" in drawn and "bdi_record -.-> reply" in drawn


def test_a_step_starts_as_soon_as_its_own_inputs_exist(driver):
    reached = threading.Event()

    def slow() -> bool:
        """Ends only once the other chain has."""
        return reached.wait(10)

    def quick(last: bool = False):
        """Ends at once."""
        if last:
            reached.set()

    plan = "a = slow()\nb = quick()\nc = quick(last=True, _after=[b])"
    assert Agent("nodes", driver, [plan], [slow, quick])().steps[0].result is True


def test_fifty_steps_run_at_once(driver):
    everyone = threading.Barrier(50, timeout=20)

    def meet(n: int):
        """Waits for the others."""
        everyone.wait()

    plan = "\n".join(f"s{n} = meet(n={n})" for n in range(50))
    assert Agent("nodes", driver, [plan], [meet])().status == "completed"


def test_injection_and_parallel_state_updates(driver):
    class State(MessagesState):
        user: str
        notes: Annotated[list[str], operator.add]

    @tool
    def note(text: str, runtime: ToolRuntime):
        """Takes a note."""
        runtime.store.put(("notes",), text, {})
        reply = ToolMessage("noted", tool_call_id=runtime.tool_call_id)
        return Command(update={"notes": [runtime.state["user"] + text], "messages": [reply]})

    builder, store = StateGraph(State), InMemoryStore()
    BDI(ScriptedModel(['a = note(text="1")\nb = note(text="2")']), [note]).register(builder)
    result = ask(builder.compile(store=store), {"messages": ["go"], "user": "u"}, driver)
    assert sorted(result["notes"]) == ["u1", "u2"]
    assert len(store.search(("notes",))) == 2


def test_mistakes_are_errors_at_start(shop):
    model = ScriptedModel()
    with pytest.raises(TypeError, match="did you mean `library`"):
        BDI(model, shop.tools, libary=False)
    with pytest.raises(BDIError, match="only a schema"):
        BDI(model, [{"name": "t"}])
    with pytest.raises(BDIError, match="did you mean `refund`"):
        BDI(model, shop.tools, policy=Policy(forbid=["refnud"]))


def test_the_last_update_of_a_plain_field_wins():
    class State(MessagesState):
        colour: str

    @tool
    def paint(colour: str, runtime: ToolRuntime):
        """Paints."""
        reply = ToolMessage("ok", tool_call_id=runtime.tool_call_id)
        return Command(update={"colour": colour, "messages": [reply]})

    planner = ScriptedModel(['a = paint(colour="red")\nb = paint(colour="blue", _after=[a])'])
    BDI(planner, [paint]).register(builder := StateGraph(State))
    assert ask(builder.compile())["colour"] == "blue"


def test_a_handoff_keeps_the_history_and_ends_the_run(agent, shop):
    @tool
    def transfer(runtime: ToolRuntime):
        """Hands over."""
        reply = ToolMessage("Handed over", tool_call_id=runtime.tool_call_id)
        update = {"messages": [*runtime.state["messages"], reply]}
        return Command(goto="other", graph=Command.PARENT, update=update)

    made = agent(['a = email(to="x")\nb = transfer(_after=[a])'], [shop.email, transfer])
    builder = StateGraph(MessagesState).add_node("first", made.graph).add_edge(START, "first")
    builder.add_node("other", lambda state: {"messages": [("ai", "Mine now")]})
    texts = [message.text for message in ask(builder.compile(), driver=made.driver)["messages"]]
    assert [text for text in texts if text] == [REQUEST, "sent", "Handed over", "Mine now"]
    assert [run.status for run in Store().runs()] == ["completed"]


def test_a_request_field_is_read_on_every_turn(shop):
    class State(MessagesState):
        question: str

    planner = ScriptedModel(lambda _: 'a = stock(sku="a")')
    BDI(planner, shop.tools).register(builder := StateGraph(State))
    graph = builder.compile(InMemorySaver())
    for question in ("One?", "Two?"):
        ask(graph, {"question": question}, thread_id="t")
        assert planner.prompts[-1][-1].text == question

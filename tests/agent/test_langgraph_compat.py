"""What `bdi_plugin.langgraph_compat` assumes of LangGraph's and LangChain's private parts."""

from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ModelCallLimitMiddleware, wrap_model_call
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode
from langgraph.types import Command
from typing_extensions import TypedDict

from bdi_plugin import langgraph_compat as compat
from bdi_plugin.testing import ScriptedModel
from tests.shop import ask

THREAD = {"configurable": {"thread_id": "1"}}
CALL = {"name": "greet", "args": {}, "id": "call_1", "type": "tool_call"}


class State(TypedDict, total=False):
    name: str


@tool
def greet(name: Annotated[str, InjectedState("name")]) -> str:
    """Greet the user."""
    return f"Hello, {name}"


def in_a_node(function, saver=None, **options):
    returned = []
    builder = StateGraph(State).add_node("node", lambda _: returned.append(function()))
    builder.add_edge(START, "node").compile(saver).invoke({}, THREAD, **options)
    return returned[0]


@pytest.mark.parametrize("saver", [None, InMemorySaver()])
def test_a_nodes_config_holds_the_checkpointer(saver):
    assert in_a_node(compat.checkpointer, saver) is saver


def test_a_nodes_config_names_the_checkpoint_that_its_result_is_saved_under():
    config = in_a_node(compat.current_checkpoint, saver := InMemorySaver())
    assert saver.get_tuple(config).metadata["step"] == 0


def test_a_nodes_config_says_when_nothing_is_saved_until_the_exit():
    assert in_a_node(compat.current_checkpoint, InMemorySaver(), durability="exit") is None


def test_only_the_last_middlewares_handler_is_named_after_the_model_call():
    direct = []

    def watcher(name):
        @wrap_model_call(name=name)
        def watch(request, handler):
            direct.append(compat.calls_model_directly(handler))
            return handler(request)

        return watch

    agent = create_agent(ScriptedModel(["Hi"]), [], middleware=[watcher("a"), watcher("b")])
    agent.invoke({"messages": [("user", "Hi")]})
    assert direct == [False, True]


def test_the_call_limit_keeps_its_counts_under_these_keys():
    counts = ModelCallLimitMiddleware(run_limit=5).after_model({"messages": []}, None)
    assert counts == dict.fromkeys(compat.MODEL_CALL_COUNTS, 1)


def test_a_tool_node_takes_one_call_with_the_state_to_inject():
    given = compat.tool_node_input(CALL, {"name": "Ada"})
    assert in_a_node(lambda: ToolNode([greet]).invoke(given))["messages"][0].text == "Hello, Ada"


def test_a_tool_node_turns_an_invocation_error_into_its_message():
    def refuse(request, handler):
        error = compat.ToolInvocationError.__new__(compat.ToolInvocationError)
        error.message = "It failed."
        raise error

    node = ToolNode([greet], wrap_tool_call=refuse)
    [message] = in_a_node(lambda: node.invoke([CALL]))["messages"]
    assert (message.status, message.text) == ("error", "It failed.")


def test_messages_and_commands_are_marked_as_a_tools_own_output():
    assert all(issubclass(kind, compat.ToolOutputMixin) for kind in (ToolMessage, Command))


def test_a_builder_takes_a_new_output_schema_with_new_channels():
    class Output(State):
        added: str

    builder = StateGraph(State)
    compat.set_output_schema(builder, Output)
    builder.add_node("node", lambda _: {"added": "yes"}).add_edge(START, "node")
    assert builder.compile().invoke({"name": "Ada"}) == {"name": "Ada", "added": "yes"}


@pytest.mark.parametrize("place", [0, 1, 2])
def test_the_stack_shows_whether_other_middleware_is_around_ours(driver, place):
    seen = []

    class Other(AgentMiddleware):
        def wrap_model_call(self, request, handler):
            seen.append(compat.inside_other_middleware())
            return handler(request)

        async def awrap_model_call(self, request, handler):
            seen.append(compat.inside_other_middleware())
            return await handler(request)

    middleware = [type(f"Other{n}", (Other,), {})() for n in range(place + 1)]
    ask(create_agent(ScriptedModel(["Hi"]), middleware=middleware), driver=driver)
    assert seen == [False, *[True] * place]


def test_a_finished_tasks_result_is_a_pending_write():
    in_a_node(lambda: task(lambda: "result")().result(), saver := InMemorySaver())
    writes = [write[1:] for saved in saver.list(THREAD) for write in saved.pending_writes]
    assert (compat.TASK_RESULT, "result") in writes

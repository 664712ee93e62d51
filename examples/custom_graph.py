"""The loop's nodes in a graph with its own state, and its own last word."""

from typing import TypedDict

from langgraph.graph import END, START, StateGraph

from bdi_plugin import BDI
from bdi_plugin.testing import ScriptedModel


class State(TypedDict, total=False):
    request: str
    bdi_results: dict
    reply: str


def temperature(city: str) -> int:
    """Today's temperature in a city."""
    return {"Oslo": 4, "Lima": 22}[city]


def reply(state: State) -> State:
    return {"reply": f"The warmer has {max(state['bdi_results'].values())} degrees."}


planner = ScriptedModel(['s1 = temperature(city="Oslo")\ns2 = temperature(city="Lima")'])
builder = StateGraph(State)
builder.add_node(reply)
builder.add_edge("reply", END)
BDI(planner, [temperature]).register(builder, after=START, then="reply")

print(builder.compile().invoke({"request": "Compare Oslo and Lima"})["reply"])

"""The routing, which is read from the built-in nodes' return types."""

from bdi_plugin import BDI
from bdi_plugin.runtime.loop import SUCCESSORS
from bdi_plugin.testing import ScriptedModel


def test_a_replaced_node_is_followed_by_the_next_in_order():
    names = [f"bdi_{name}" for name in "recall plan verify repair execute answer record".split()]
    assert [SUCCESSORS[name][0] for name in names] == [*names[1:], ""]


def test_the_drawn_graph_has_every_route():
    edges = BDI(ScriptedModel(), [], store=False).compile().get_graph().edges
    onward = {edge.target for edge in edges if edge.source == "bdi_repair"}
    assert onward == {"bdi_execute", "bdi_plan", "bdi_answer"}

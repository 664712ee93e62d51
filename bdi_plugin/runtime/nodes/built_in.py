"""Registers the built-in nodes in the way that any plugin registers its own."""

from bdi_plugin.plugins.node import Node
from bdi_plugin.plugins.specs import hookimpl
from bdi_plugin.runtime.nodes.answer import answer
from bdi_plugin.runtime.nodes.execute import execute
from bdi_plugin.runtime.nodes.plan import plan
from bdi_plugin.runtime.nodes.recall import recall
from bdi_plugin.runtime.nodes.record import record
from bdi_plugin.runtime.nodes.repair import repair
from bdi_plugin.runtime.nodes.verify import verify

BUILT_IN = tuple(
    Node(f"bdi_{run.__name__}", run)
    for run in (recall, plan, verify, repair, execute, answer, record)
)


@hookimpl
def bdi_nodes() -> tuple[Node, ...]:
    return BUILT_IN

"""The built-in nodes, registered as any plugin's are."""

from bdi_plugin.execution.dataflow import execute
from bdi_plugin.planning.answering import answer
from bdi_plugin.planning.asking import plan
from bdi_plugin.planning.judging import repair, verify
from bdi_plugin.planning.loop import Node
from bdi_plugin.planning.recalling import recall
from bdi_plugin.planning.recording import record
from bdi_plugin.plugins.specs import hookimpl


@hookimpl
def bdi_nodes() -> list[Node]:
    built_in = (recall, plan, verify, repair, execute, answer, record)
    return [Node(f"bdi_{run.__name__}", run) for run in built_in]

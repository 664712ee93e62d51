"""`Plan`: a graph of tool calls, with its text, JSON and canonical forms."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from bdi_plugin.limits import DEFAULT_LIMITS, Limits
from bdi_plugin.plans.canonical import canonical
from bdi_plugin.plans.json_form import encode_plan
from bdi_plugin.plans.options import ParseOptions
from bdi_plugin.plans.reading import read_source
from bdi_plugin.plans.steps import BasePlan, fresh_id
from bdi_plugin.plans.text_writer import write_plan

if TYPE_CHECKING:
    import networkx as nx


class Plan(BasePlan):
    """A DAG of tool calls. A `Plan` may be invalid; `verify` decides whether it can run.

    Args:
        steps: The calls. Their references and `after` lists are the graph's edges.
        fork_join: Whether virtual START and END nodes tie the plan's parts together.
    """

    @classmethod
    def parse(cls, source: object, *, limits: Limits = DEFAULT_LIMITS) -> Plan:
        """Parse a plan strictly. Use `repair` to read a model's untidy output.

        Args:
            source: The text form, JSON text, a dict or a list of steps.
            limits: The bounds on the source's size and nesting.

        Returns:
            The plan, which has not been verified.

        Raises:
            PlanSyntaxError: The source is not a plan, or is past a limit.
        """
        return read_plan(source, ParseOptions(limits))

    def to_text(self) -> str:
        """Return the text form, which models read and write."""
        return write_plan(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON form, for storage and exchange."""
        return encode_plan(self)

    def canonical(self) -> Plan:
        """Return a form that ignores step ids, argument order and the order of unrelated steps."""
        return canonical(self)

    def to_networkx(self, *, fork_join: bool | None = None) -> nx.DiGraph[str]:
        """Convert the plan to a NetworkX graph.

        Args:
            fork_join: Whether to add a START node before every source and an END node after every
                sink. The default is the plan's own `fork_join`.

        Returns:
            A directed graph whose nodes are step ids, with the attributes `tool` and `args`.
        """
        import networkx as nx

        graph: nx.DiGraph[str] = nx.DiGraph()
        for step in self.steps:
            graph.add_node(step.id, tool=step.tool, args=step.args)
        graph.add_edges_from(
            (name, step.id) for step in self.steps for name in step.depends_on if name in graph
        )
        if self.fork_join if fork_join is None else fork_join:
            start, end = (fresh_id(name, graph) for name in ("START", "END"))
            edges = [(start, node) for node, degree in graph.in_degree if not degree]
            edges += [(node, end) for node, degree in graph.out_degree if not degree]
            graph.add_nodes_from((start, end), virtual=True)
            graph.add_edges_from(edges or [(start, end)])
        return graph

    def __str__(self) -> str:
        return self.to_text()


def read_plan(source: object, parsing: ParseOptions) -> Plan:
    """Read a plan in any form, strictly or leniently. Raises `PlanSyntaxError`."""
    if isinstance(source, Plan):
        return source
    read = read_source(source, parsing)
    return Plan(read.steps, read.fork_join, read.stray_edges)

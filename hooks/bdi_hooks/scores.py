"""Scores of a plan's graph, for reward shaping. Used alone, they favour trivial plans."""

from collections.abc import Sequence
from typing import NamedTuple

import networkx as nx

from bdi_plugin import Plan, hookimpl

__all__ = ["GraphScores", "graph_scores"]


class GraphScores(NamedTuple):
    """The scores of one plan's graph, each from 0 to 1."""

    connectivity: float
    """The share of the steps in the largest part, or in as many parts as were asked for."""
    acyclicity: float
    compactness: float
    """1 / (diameter + 1), ignoring the direction of edges, for the widest part."""
    parallelism: float
    """1 - (steps on the longest chain) / steps."""
    overall: float
    """The weighted sum of the other four."""


def graph_scores(
    plan: Plan, *, parts: int = 1, weights: Sequence[float] = (0.4, 0.4, 0.1, 0.1)
) -> GraphScores:
    """Score a plan's graph, without its virtual START and END.

    Args:
        plan: The plan to score.
        parts: The number of independent things that the request asks for, so that a plan is not
            marked down for keeping them apart.
        weights: The weights of connectivity, acyclicity, compactness and parallelism.

    Returns:
        The four scores and their weighted sum.

    Raises:
        ValueError: If there are not four weights.
    """
    size, graph = len(plan.steps), plan.graph
    largest = sorted(map(len, graph.parts()), reverse=True)[: max(parts, 1)]
    undirected = plan.to_networkx(fork_join=False).to_undirected()
    widths = (
        nx.diameter(undirected.subgraph(p), usebounds=True)
        for p in nx.connected_components(undirected)
    )
    scores = (
        sum(largest) / size if size else 1.0,
        float(graph.acyclic),
        1 / (max(widths, default=0) + 1),
        1 - graph.depth / size if size and graph.acyclic else 0.0,
    )
    return GraphScores(*scores, sum(w * score for w, score in zip(weights, scores, strict=True)))


@hookimpl
def bdi_graph_score(plan: Plan, parts: int) -> float:
    return graph_scores(plan, parts=parts).overall

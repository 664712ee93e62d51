import random
from dataclasses import replace

import networkx as nx
import pytest

from bdi_hooks.scores import graph_scores
from bdi_plugin import Plan
from bdi_plugin.plans.graph import set_bits
from bdi_plugin.plans.ordering import as_requested
from tests.plans.strategies import random_dag


def test_reachability_agrees_with_networkx():
    rng = random.Random(0)
    for _ in range(200):
        plan = random_dag(rng, rng.randint(1, 9))
        graph, ours = plan.to_networkx(), plan.graph
        assert ours.depth == nx.dag_longest_path_length(graph) + 1
        assert len(ours.parts()) == nx.number_weakly_connected_components(graph)
        for at, step in enumerate(plan.steps):
            assert {f"s{n}" for n in set_bits(ours.ancestors[at])} == nx.ancestors(graph, step.id)


def test_the_canonical_form_ignores_ids_and_order():
    rng = random.Random(1)
    for _ in range(500):
        plan = random_dag(rng, rng.randint(1, 8))
        names = dict(zip(plan.by_id, rng.sample("abcdefgh", 8), strict=False))
        steps = [replace(s, args=dict(reversed(s.args.items()))).renamed(names) for s in plan.steps]
        rng.shuffle(steps)
        assert Plan(steps).canonical().to_text() == plan.canonical().to_text()


@pytest.mark.parametrize(
    "other",
    [
        "s1 = a(x=1)\ns2 = a(x=2)\ns3 = b(x=s2, y=s1)",
        "s1 = a(x=1)\ns2 = a(x=2, _after=[s1])\ns3 = b(x=s1, y=s2)",
        's1 = a(x="1")\ns2 = a(x=2)\ns3 = b(x=s1, y=s2)',
        "s1 = a(x=True)\ns2 = a(x=2)\ns3 = b(x=s1, y=s2)",
    ],
)
def test_the_canonical_form_keeps_meaning(other):
    plan = Plan.parse("s1 = a(x=1)\ns2 = a(x=2)\ns3 = b(x=s1, y=s2)")
    assert Plan.parse(other).canonical() != plan.canonical()


def test_waves_are_put_in_the_order_of_the_request():
    waves = Plan.parse('a = f(x="Oslo")\nb = f(x="Lima")\nc = g(x=a)\nd = h(x=b)')
    assert as_requested(waves, "First Lima, then Oslo").to_text() == (
        's1 = f(x="Lima")\ns2 = h(x=s1)\ns3 = f(x="Oslo")\ns4 = g(x=s3)'
    )


def test_scores_of_a_fork_join():
    scores = graph_scores(Plan.parse("a = t()\nb = t(x=a)\nc = t(x=a)\nd = t(x=b, y=c)"))
    assert scores == pytest.approx((1, 1, 1 / 3, 1 / 4, 0.8 + 0.1 / 3 + 0.1 / 4))


def test_scores_of_loose_and_cyclic_plans():
    loose = Plan.parse("a = t()\nb = t()\nfork_join")
    assert graph_scores(loose).connectivity == 0.5
    assert graph_scores(loose, parts=2).connectivity == 1
    assert graph_scores(Plan.parse("a = t(x=b)\nb = t(x=a)")).acyclicity == 0

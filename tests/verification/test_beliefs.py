import random

import networkx as nx
import pytest

from bdi_plugin import Catalog, Plan, PlanSyntaxError, repair, verify
from bdi_plugin.pddl import PDDLError, load_pddl
from tests.plans.strategies import random_dag

DOMAIN = """
(define (domain Rooms) (:requirements :strips :typing :negative-preconditions :equality)
  (:types hall cell - room key)
  (:predicates (at ?r - room) (locked ?r - room) (has ?k - key))
  (:action take :parameters (?k - key) :effect (has ?k))
  (:action unlock :parameters (?r - cell ?k - key) :precondition (has ?k) :effect (not (locked ?r)))
  (:action go :parameters (?from ?to - room) ; no standing still
    :precondition (and (at ?from) (not (locked ?to)) (not (= ?from ?to)))
    :effect (and (not (at ?from)) (at ?to))))
"""
PROBLEM = """
(define (problem out) (:domain rooms) (:objects H - hall c - cell k - key)
  (:init (at h) (locked c)) (:goal (at c)))
"""


def random_world(rng):
    def some(most):
        return {fact: rng.random() < 0.65 for fact in rng.sample("pqrs", rng.randint(0, most))}

    def stated(facts):
        return [fact if true else f"not {fact}" for fact, true in facts.items()]

    actions = {name: (some(1), some(2)) for name in "abcd"}
    tools = [{"name": name, "parameters": {"type": "object"}} for name in actions]
    declared = {n: {"requires": stated(r), "effects": stated(e)} for n, (r, e) in actions.items()}
    goal = some(1)
    return actions, Catalog(tools, declare=declared), set(rng.sample("pqrs", 2)), goal, stated(goal)


def works_in_every_order(plan, actions, beliefs, goal):
    for order in nx.all_topological_sorts(plan.to_networkx()):
        state = {fact: fact in beliefs for fact in "pqrs"}
        for name in order:
            requires, effects = actions[plan.by_id[name].tool]
            if not requires.items() <= state.items():
                return False
            state |= effects
        if not goal.items() <= state.items():
            return False
    return True


def has_race(plan, actions):
    graph = nx.transitive_closure(plan.to_networkx()).to_undirected()
    effects = {step.id: actions[step.tool][1] for step in plan.steps}
    return any(
        effects[b].get(fact) == (not true)
        for a, b in nx.non_edges(graph)
        for fact, true in effects[a].items()
    )


def test_the_verdict_agrees_with_trying_every_order():
    rng, valid = random.Random(0), 0
    for _ in range(2500):
        actions, catalog, beliefs, goal, wanted = random_world(rng)
        plan = random_dag(rng, rng.randint(1, 5), "abcd")
        expected = works_in_every_order(plan, actions, beliefs, goal) and not has_race(
            plan, actions
        )
        assert verify(plan, catalog, beliefs, wanted).ok == expected, (plan, actions, beliefs, goal)
        valid += expected
    assert 300 < valid < 2200


def test_a_repair_works_in_every_order_and_is_idempotent():
    rng, mended = random.Random(1), 0
    for _ in range(600):
        actions, catalog, beliefs, goal, wanted = random_world(rng)
        plan = random_dag(rng, rng.randint(1, 5), "abcd")
        fixed = repair(plan, catalog, beliefs, wanted)
        again = repair(fixed.plan, catalog, beliefs, wanted)
        assert (again.plan, again.edits) == (fixed.plan, [])
        if fixed.report.ok:
            assert works_in_every_order(fixed.plan, actions, beliefs, goal)
            assert bool(fixed.edits) == (fixed.plan != plan)
            mended += bool(fixed.edits)
    assert mended > 100


def test_facts_take_arguments_and_references(shop):
    declared = {
        "latest_order": {"effects": ["seen({customer})"]},
        "email": {"requires": ["seen({to})", "not blocked({to})"]},
    }
    catalog = Catalog(shop.tools, declare=declared)
    start = 's1 = find_customer(email="a")\ns2 = latest_order(customer=s1.id)\n'
    assert verify(start + "s3 = email(to=s1.id, _after=[s2])", catalog).ok
    [problem] = verify(start + "s3 = email(to=s1.id)", catalog).problems
    assert "run it after s2" in problem.message
    [edit] = repair(start + "s3 = email(to=s1.id)", catalog).edits
    assert (edit.code, edit.step) == ("add_edge", "s3")


@pytest.mark.parametrize(
    ("plan", "code"),
    [
        ("(TAKE k)\n(unlock c k) ; open\n\n(go h c)", None),
        ("(go h c)", "precondition"),
        ("(go h h)", "precondition"),
        ("(take k)", "goal"),
        ("(unlock h k)", "invalid_argument"),
        ("(take k k)", "unknown_argument"),
        ("(fly c)", "unknown_tool"),
    ],
)
def test_pddl_with_types_negation_and_equality(plan, code):
    task = load_pddl(DOMAIN, PROBLEM)
    report = verify(task.parse_plan(plan), task.catalog, task.beliefs, task.goal)
    assert next((problem.code for problem in report.problems), None) == code


@pytest.mark.parametrize(
    ("plan", "edits"),
    [
        ("(take k)\n(go h c)", ["insert_step"]),
        ("(unlock c k)\n(take k)\n(go h c)", ["move_step"]),
        ("(take k)\n(go h h)\n(unlock c k)\n(go h c)", ["drop_step"]),
    ],
)
def test_the_search_makes_the_fewest_edits(plan, edits):
    task = load_pddl(DOMAIN, PROBLEM)
    fixed = repair(task.parse_plan(plan), task.catalog, task.beliefs, task.goal)
    assert task.format_plan(fixed.plan) == "(take k)\n(unlock c k)\n(go h c)"
    assert [edit.code for edit in fixed.edits] == edits


def test_an_unreachable_goal_leaves_the_plan_alone():
    task = load_pddl(DOMAIN, PROBLEM.replace("(:goal (at c))", "(:goal (locked h))"))
    fixed = repair(Plan(), task.catalog, task.beliefs, task.goal)
    assert (fixed.plan, fixed.report.ok) == (Plan(), False)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (":effect (has ?k)", ":effect (when (has ?k) (has ?k))", "conditional effects"),
        (":precondition (has ?k)", ":precondition (or (has ?k))", "disjunctive"),
        (":precondition (has ?k)", ":precondition (forall (?x) (has ?x))", "quantifiers"),
        ("(:types", "(:functions (cost)) (:types", "numeric fluents"),
        (":effect (has ?k)", ":effect (owns ?k)", "not declared"),
        ("(at ?to))))", "(at ?to", "cut off"),
    ],
)
def test_what_pddl_cannot_be_read_is_named(old, new, cause):
    with pytest.raises(PDDLError, match=cause):
        load_pddl(DOMAIN.replace(old, new), PROBLEM)


def test_a_pddl_plan_is_read_strictly():
    with pytest.raises(PlanSyntaxError, match="line 2"):
        load_pddl(DOMAIN, PROBLEM).parse_plan("(take k)\nthen go")


def test_planbench_verdicts(public_data):
    for row in public_data("planbench/dev.jsonl"):
        task = load_pddl(row["domain_pddl"], row["problem_pddl"])
        try:
            plan = task.parse_plan("\n".join(row["plan"]))
        except PlanSyntaxError:
            assert not row["valid"]
        else:
            assert verify(plan, task.catalog, task.beliefs, task.goal).ok == row["valid"]


def test_a_step_that_uses_a_conditional_one_may_not_run(shop):
    declared = {"email": {"effects": ["told"]}, "refund": {"requires": ["told"]}}
    catalog = Catalog(shop.tools, declare=declared)
    plan = 'a = stock(sku="a")\nb = find_customer(email="a") if a\nc = email(to=b.name)\n'
    last = 'd = refund(order="A", amount=1, _after=[c])'
    assert "c, which makes it so, may not run" in verify(plan + last, catalog).problems[0].message
    assert verify(f"{plan}{last} if a", catalog).ok

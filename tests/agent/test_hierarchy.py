import re
import threading

from bdi_plugin import Policy
from tests.shop import CHAIN, PLAN


def by_subgoal(plans):
    def reply(messages):
        asked = re.findall(r"only: (\w+)", "\n".join(message.text for message in messages))
        plan = plans[asked[-1] if asked else "top"]
        return plan() if callable(plan) else plan

    return reply


def test_independent_subgoals_expand_in_parallel_and_feed_later_steps(agent, shop):
    together = threading.Barrier(2, timeout=10)

    def meeting(plan):
        return lambda: (together.wait(), plan)[1]

    plans = {
        "top": 'a = bdi.subgoal(goal="pay")\nb = bdi.subgoal(goal="count")\n'
        'c = email(to=a.receipt, body=f"{b}")',
        "pay": meeting(PLAN),
        "count": meeting('s1 = bdi.subgoal(goal="mugs")'),
        "mugs": 's1 = stock(sku="MUG-1")',
    }
    run = agent(by_subgoal(plans), shop.tools)()
    assert shop.calls[-1] == ("email", "R-900", "37")
    assert [turn.subgoal for turn in run.turns if turn.kind == "subgoal"] == ["a", "b", "b_1"]
    assert (run.shape.levels, run.shape.depth, run.shape.width) == (3, 4, 2)
    assert run.shape.parallelism == 0.8 and run.seconds > 0


def test_decomposition_stops_at_depth_five(agent, shop):
    run = agent(lambda _: 'a = bdi.subgoal(goal="again")', shop.tools)()
    assert sum(turn.accepted for turn in run.turns) == 4
    assert "at most 5 levels" in run.error


def test_an_expansion_is_verified_within_the_whole_plan(agent, shop):
    plans = {
        "top": 'a = bdi.subgoal(goal="look")\nb = email(to="x", body=f"{a}")',
        "look": 's1 = find_customer(email="a")',
    }
    run = agent(by_subgoal(plans), shop.tools, policy=Policy(no_flow=[("find_*", "email")]))()
    assert shop.calls == []
    assert "may not reach `email`" in run.error


def test_stepwise_mode_reasons_acts_and_observes(agent, shop):
    steps = [f"# thought {n}\n{line}" for n, line in enumerate(PLAN.split("\n"))]
    run = (made := agent([PLAN, *steps, "pass"], shop.tools, stepwise=True))()
    assert shop.called == CHAIN
    assert "one call at a time" in made.told(1) and "C-ana" in made.told(2)
    assert [call.reasoning for call in run.steps] == ["thought 0", "thought 1", "thought 2"]
    assert run.answer == "Done."

from concurrent.futures import Future

import pytest

from bdi_adapters import LocalPlanner, voting
from bdi_adapters.backend import Completion
from bdi_adapters.decoding.engine import Engine
from bdi_plugin import BDI, Plan, Run, Store
from bdi_plugin.testing import ScriptedModel
from tests.shop import PLAN, REQUEST, ask

RUN = Run(request=REQUEST)
REORDERED = PLAN.replace("order=s2.id, amount=s2.total", "amount=s2.total, order=s2.id")
OTHER = f'{PLAN}\ns4 = email(to="ana@acme.com")'
INVENTED = PLAN.replace("ana@", "bo@")


def test_only_valid_grounded_plans_vote_whatever_their_form(shop):
    texts = [*[INVENTED, "s1 = nope()", "(", None] * 3, OTHER, PLAN, REORDERED.replace("s2", "b")]
    poll = voting.PlanVote(texts, RUN, shop.catalog, None)
    assert (poll.winner, poll.agreement) == (13, [0] * 13 + [1, 1])


def test_a_stray_pass_does_not_win_just_because_the_rest_have_no_vote(shop):
    run = Run(request="Count the mugs")
    assert voting.PlanVote([INVENTED, INVENTED, "pass"], run, shop.catalog, None).winner is None
    assert voting.PlanVote([INVENTED, "pass", "pass"], run, shop.catalog, None).winner == 1


def test_a_tie_has_no_winner(shop):
    poll = voting.PlanVote([PLAN, OTHER], RUN, shop.catalog, None)
    assert (poll.winner, poll.agreement) == (None, [0, 0])


def test_a_vote_by_similarity(shop):
    # Three steps and two edges in common, and one more step in the other.
    poll = voting.PlanVote([OTHER, PLAN, PLAN], RUN, shop.catalog, None, voting.similarity)
    assert poll.agreement == pytest.approx([5 / 6, 1, 1])


@pytest.mark.parametrize(
    ("request_", "plan", "grounded"),
    [
        (REQUEST, PLAN, True),
        (REQUEST, PLAN.replace("s2.total", "12"), False),
        (f"{REQUEST}, but only 12", PLAN.replace("s2.total", "12"), True),
        (f"{REQUEST}, but only 12", PLAN, False),
        (f"{REQUEST} and count MUG-1", PLAN, False),
        (f"{REQUEST} and count MUG-1", f'{PLAN}\ns4 = stock(sku="MUG-1")', True),
        (REQUEST, f'{PLAN}\ns4 = find_customer(email="ana@acme.com")', False),
        (REQUEST, PLAN.rpartition("\n")[0], False),
        (REQUEST, f'{PLAN}\ns4 = email(to="ana@acme.com", body="It is on its way")', True),
        ("Hello", "pass", True),
    ],
)
def test_grounding(shop, request_, plan, grounded):
    found = voting.is_grounded(Plan.parse(plan), Run(request=request_), shop.catalog, {"stock"})
    assert found == grounded


def test_the_planner_can_vote(tiny, shop, monkeypatch):
    def sampled(_, requests):
        assert [request.temperature for request in requests] == [0, 1, 1, 1]
        for text in (INVENTED, OTHER, PLAN, PLAN):
            (future := Future()).set_result(Completion(text, [], [], 1, 0, False))
            yield future

    monkeypatch.setattr(Engine, "complete_all", sampled)
    planner = LocalPlanner(tiny, adapter=None, votes=4)
    agent = BDI(planner, shop.tools, answer_model=ScriptedModel(["ok"]), library=False)
    assert Store().get(ask(agent.compile())["bdi_run_id"]).plan == Plan.parse(PLAN)

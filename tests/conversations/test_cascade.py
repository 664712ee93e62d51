"""An adapter that plans in stages, in a real agent. Its lines are scripted."""

import pytest
from langchain.agents import create_agent

from bdi_adapters import Cascade, LocalPlanner
from bdi_adapters.manifest import Thresholds
from bdi_plugin import BDI, BDIMiddleware, Policy, Store
from bdi_plugin.testing import ScriptedModel, calls
from tests.conversations.florist import CAUTIOUS, Florist, learned, scripted_adapter
from tests.shop import ask

REQUEST = "A pink rose for Ada, please."
SEARCH, RESERVE = "flowers query rose", "reserve bouquet @pink rose; card Ada"
RESERVED = [("search_flowers", "rose"), ("reserve", "B-rose-27", "Ada")]


class Shopfront:
    def __init__(self, lines, replies=None, driver="sync", thresholds=(), **options):
        self.florist, self.driver, self.messages = Florist(), driver, []
        planner, self.backend = scripted_adapter(lines, *thresholds)
        self.host = ScriptedModel(replies or (lambda _: "Done."))
        middleware = BDIMiddleware(Cascade(planner), library=False, **options)
        self.agent = create_agent(self.host, self.florist.tools, middleware=[middleware])

    def say(self, text=REQUEST):
        result = ask(self.agent, {"messages": [*self.messages, ("user", text)]}, self.driver)
        self.messages = result["messages"]
        return Store().get(result["bdi_run_id"])


def handover(run):
    return next((turn.handover for turn in run.turns if turn.handover), None)


@pytest.mark.parametrize("driver", ["sync", "async"])
def test_a_conversation_costs_one_big_call_a_turn(driver):
    shop = Shopfront([SEARCH, RESERVE, "done", "pay", "done", "done"], driver=driver)
    runs = [shop.say(text) for text in (REQUEST, "Yes.", "Thank you.")]
    order = runs[0].steps[1].result["order_id"]
    assert shop.florist.calls == [*RESERVED, ("pay", order)]
    assert [run.model_calls for run in runs] == [1, 1, 1] and len(shop.host.prompts) == 3
    assert [run.status for run in runs] == ["completed"] * 3
    assert runs[1].plan.to_text() == "s1 = pay(order_id=seen.reserve.order_id)"
    prompts = shop.backend.prompts
    assert "pink rose" in prompts[1].splitlines()[-1]
    assert all(map(str.startswith, prompts[1:], prompts))


def test_a_stage_refers_to_a_step_that_has_not_run_yet():
    shop = Shopfront([SEARCH, RESERVE, "pay", "done"])
    run = shop.say()
    assert run.plan.to_text().endswith("s3 = pay(order_id=s2.order_id)")
    assert shop.florist.calls[-1] == ("pay", run.steps[1].result["order_id"])


def test_the_host_goes_on_in_mid_turn_and_sees_the_finished_calls():
    reserve = calls(("reserve", {"bouquet_id": "B-rose-27", "card": "Ada"}))
    shop = Shopfront([(SEARCH, 0.6), (RESERVE, 0.6)], [reserve, "Done."])
    run = shop.say()
    assert (shop.florist.calls, handover(run), run.model_calls) == (RESERVED, "unsure", 2)
    assert "B-rose-27" in shop.host.prompts[0][-1].text


@pytest.mark.parametrize(
    ("lines", "reason", "made"),
    [
        ([(SEARCH, 0.4)], "unsure", 0),
        (["pay order O-4242"], "made-up id", 0),
        (["pay"], "never seen", 0),
        (["?"], "left to the host", 0),
        (["flowers query cactus"], "failed call", 1),
        ([SEARCH, SEARCH], "repeated call", 1),
        ([SEARCH, "reserve bouquet @pink rose", "done"], "refused", 1),
    ],
)
def test_reasons_to_hand_over(lines, reason, made):
    shop = Shopfront(lines)
    run = shop.say()
    assert (handover(run), len(shop.florist.calls), run.answer) == (reason, made, "Done.")


def test_a_write_does_not_follow_a_call_of_its_stage_that_reported_an_error(monkeypatch):
    def reserve(self, bouquet_id: str, card: str) -> dict:
        """Put a bouquet aside."""
        return {"error": "sold out"}

    learned()  # The format is learned from the florist who still has flowers.
    monkeypatch.setattr(Florist, "reserve", reserve)
    shop = Shopfront([SEARCH, RESERVE, "pay order O-1234", "done"])
    run = shop.say(f"{REQUEST} Then pay for O-1234.")
    assert run.turns[1].output.endswith('s3 = pay(order_id="O-1234", _after=[s2])')
    assert handover(run) == "failed call"
    assert (run.answer, shop.florist.calls) == ("Done.", RESERVED[:1])


@pytest.mark.parametrize(
    ("field", "read", "made"),
    [("joint_writes", 0.99, 2), ("joint_writes", 0.9, 1), ("writes", 0.9, 2)],
)
def test_a_write_is_judged_as_its_threshold_was_calibrated(field, read, made):
    thresholds = Thresholds(**{field: CAUTIOUS.writes})
    shop = Shopfront([(SEARCH, read), (RESERVE, 0.95), "done"], thresholds=[thresholds])
    shop.say()
    assert shop.florist.calls == RESERVED[:made]


def test_without_a_calibrated_write_threshold_it_only_reads():
    shop = Shopfront([SEARCH, RESERVE], thresholds=[Thresholds()])
    assert handover(shop.say()) == "unsure" and shop.florist.calls == RESERVED[:1]


def test_a_policy_holds_for_every_stage():
    shop = Shopfront([SEARCH, RESERVE, "done"], policy=Policy(forbid=["reserve"]))
    run = shop.say()
    assert shop.florist.calls == RESERVED[:1]
    assert [problem.code for problem in run.turns[1].problems] == ["policy_forbidden"]


def test_a_back_end_that_fails_leaves_the_turn_to_the_host():
    shop = Shopfront([SEARCH])
    run = shop.say()
    assert (handover(run), run.answer, shop.florist.calls) == ("error", "Done.", RESERVED[:1])


def test_with_no_adapter_the_host_acts_alone():
    florist, host = Florist(), ScriptedModel([calls(("search_flowers", {"query": "iris"})), "Ok"])
    middleware = [BDIMiddleware(Cascade(LocalPlanner()), library=False)]
    result = ask(create_agent(host, florist.tools, middleware=middleware), "An iris")
    run = Store().get(result["bdi_run_id"])
    assert (handover(run), run.model_calls, run.answer) == ("no adapter", 2, "Ok")


@pytest.mark.parametrize("big", [False, True])
def test_in_the_nodes_another_model_plans_the_rest(big):
    florist, (planner, _) = Florist(), scripted_adapter([SEARCH, (RESERVE, 0.6)])
    model = ScriptedModel(['s2 = reserve(bouquet_id="B-rose-27", card="Ada")', "Done."])
    cascade = Cascade(planner, model if big else None)
    ask(BDI(cascade, florist.tools, answer_model=model, library=False).compile(), REQUEST)
    assert florist.calls == RESERVED and "B-rose-27" in model.prompts[0][-1].text

import json
import subprocess
import sys

import numpy as np
import pytest
import sqlalchemy as sa
from langchain.agents import create_agent
from langchain_core.embeddings import DeterministicFakeEmbedding

from bdi_plugin import BDIMiddleware, Library, Store
from bdi_plugin.library.embedder import unit
from bdi_plugin.library.summaries import RunSummary, meaning
from bdi_plugin.library.vector_index import VectorIndex
from bdi_plugin.store import tables
from bdi_plugin.testing import ScriptedModel, submits
from tests.shop import CHAIN, PLAN, REQUEST, Agent, ask

STOCK = ("How many MUG-1 are left?", 's1 = stock(sku="MUG-1")')
pytestmark = pytest.mark.usefixtures("minilm")


@pytest.fixture
def log(shop):
    def one(request=REQUEST, *plans, score=1, library=False, **configurable):
        agent = Agent("nodes", "sync", plans or [PLAN], shop.tools, library=library)
        run = agent(request, **configurable)
        if score is not None:
            Store().feedback(run.id, score)
        return run

    return one


def prompt(shop, request, plans=("pass",), tools=None, **configurable):
    agent = Agent("middleware", "sync", plans, tools or shop.tools, library=True)
    agent(request, **configurable)
    return agent.told()


def test_search_is_by_meaning_on_either_database(log, location, monkeypatch):
    monkeypatch.setenv("BDI_STORE", location)
    refund, stock, library = log(), log(*STOCK), Library()
    assert library.search("Give bo@x.org their money back")[0].run_id == refund.id
    assert library.search("Is the inventory of lamps low?")[0].run_id == stock.id


def test_an_empty_library_offers_fork_join_examples(shop):
    assert "compare(a=s1.degrees, b=s2.degrees)" in prompt(shop, REQUEST)


def test_examples_carry_stand_ins_and_stay_in_their_namespace(log, shop):
    log(bdi_namespace="a")
    told = prompt(shop, "Pay Bo back", bdi_namespace="a")
    assert "Refund the last order of" in told and "acme" not in told
    assert "Refund the last order of" not in prompt(shop, "Pay Bo back", bdi_namespace="b")


def test_a_question_keeps_its_words_but_not_its_values(log):
    log("Refund it", 's1 = bdi.ask(question="Which order of Kowalczyk, A831 or the older one?")')
    question = Library().entries()[0].plan.steps[0].args["question"]
    assert question.startswith("Which order of ") and question.endswith(" or the older one?")
    assert "Kowalczyk" not in question and "A831" not in question


@pytest.mark.parametrize("given", [False, True])
def test_a_stand_in_is_never_used_unless_the_request_has_it(log, shop, given):
    log()
    [example] = (library := Library()).entries()
    agent = Agent(
        "middleware", "sync", [example.plan.to_text(), "pass"], shop.tools, library=library
    )
    run = agent(example.request if given else "Pay Bo back")
    assert [problem.code for problem in run.turns[0].problems] == ["copied_value"] * (not given)
    assert shop.called[3:] == CHAIN * given


@pytest.mark.parametrize(("then", "made"), [([submits(PLAN)], CHAIN), ([PLAN, PLAN], [])])
def test_a_host_that_answers_with_a_plan_is_sent_back_and_it_is_not_run(log, shop, then, made):
    log()
    model = ScriptedModel([f"```plan\n{PLAN}\n```", *then, "Done."])
    result = ask(create_agent(model, shop.tools, middleware=[BDIMiddleware()]))
    assert "pass it to the tool submit_plan" in model.prompts[1][-1].text
    assert shop.called[3:] == made
    assert result["messages"][-1].text == "Done."


def test_only_scored_successes_enter_unless_asked(log):
    loose = Library(admit="completed")
    log(score=None, library=loose)
    log(*STOCK, bdi_evaluation=True)
    assert (len(Library().entries()), len(loose.entries())) == (0, 1)


def test_twins_are_one_entry_which_bad_feedback_evicts(log):
    library = Library()
    log()
    twin = log(REQUEST.replace("ana", "bo"), PLAN.replace("ana", "bo"))
    assert len(library.entries()) == 1
    Store().feedback(twin.id, 0)
    assert library.search(REQUEST) == []


def test_a_correction_takes_the_plan_s_place(log):
    Store().feedback(log(STOCK[0], score=None).id, plan=STOCK[1])
    assert [step.tool for step in Library().entries()[0].plan.steps] == ["stock"]


def test_an_entry_is_checked_against_today_s_tools(log, shop):
    log()
    assert "Refund the last" not in prompt(shop, "Pay Bo back", tools=shop.tools[1:])


def test_another_process_s_writes_are_followed(log):
    library, run = Library(), log(score=None)
    for command, size in [(["feedback", "--score=1"], 1), (["forget"], 0)]:
        subprocess.run([sys.executable, "-m", "bdi_plugin", *command, run.id], check=True)
        assert len(library.search(REQUEST)) == size


def test_results_are_diverse(log):
    for words in ("Refund", "Please refund", "Now refund", "Kindly refund"):
        log(f"{words} the last order of ana@acme.com")
    log("Mail ana@acme.com about the refund of the last order", 's1 = email(to="ana@acme.com")')
    assert {example.plan.steps[-1].tool for example in Library().search(REQUEST)} == {
        "refund",
        "email",
    }


def test_a_refusal_recalls_plans_that_overcame_that_fault(log, shop):
    log(STOCK[0], "s1 = stock()", STOCK[1])
    log()
    told = prompt(shop, REQUEST, ["s1 = refund()", "pass"])
    assert "A plan that got this right, for: How many" in told


def test_motifs_are_mined_and_listed(log, bdi):
    for words in ("Refund", "Repay", "Reimburse"):
        log(f"{words} ana@acme.com")
    listed = bdi("library", "list", "--json").json
    assert listed["size"] == 3
    assert {
        "plan": 's1 = find_customer(email="<email>")\ns2 = latest_order(customer=s1.id)',
        "count": 3,
    } in listed["motifs"]
    assert "Repay" in bdi("library", "search", "Repay someone", "--limit=1").out


def test_a_motif_s_placeholder_is_never_used(log, shop):
    for words in ("Refund", "Repay", "Reimburse"):
        log(f"{words} ana@acme.com")
    log("Who is ana@acme.com?", 's1 = find_customer(email="ana@acme.com")')
    plans = ['s1 = find_customer(email="<email>")', "pass"]
    agent = Agent("nodes", "sync", plans, shop.tools, library=Library(examples=1))
    before = len(shop.called)
    run = agent("Who is bo@x.org?")
    assert 'email="<email>"' in agent.told()
    assert [problem.code for problem in run.turns[0].problems] == ["copied_value"]
    assert shop.called[before:] == []


def test_another_embedder_can_be_used_on_the_same_store(log):
    log()
    for embeddings in (None, DeterministicFakeEmbedding(size=7), None):
        assert len(Library(embeddings=embeddings).search(REQUEST)) == 1


def test_with_no_embedder_the_agent_runs_and_warns_once(log, shop, monkeypatch, caplog):
    log()
    monkeypatch.setenv("BDI_EMBEDDER", "no-such-folder")
    agent = Agent("nodes", "sync", lambda _: PLAN, shop.tools, library=True)
    assert [agent().status for _ in range(3)] == ["completed"] * 3
    assert caplog.text.count("without the success library") == 1


def test_reuse_needs_no_planning_call(log, shop):
    log()
    agent = Agent("middleware", "sync", [], shop.tools, library=Library(reuse=True))
    assert agent("Refund the last order of bo@x.org").planned_by == "library"
    assert shop.called[3:] == CHAIN and shop.calls[3] == ("find_customer", "bo@x.org")


def test_a_request_with_a_picture_is_planned_afresh(log, shop):
    log()
    picture = {"type": "image", "base64": "AAAA", "mime_type": "image/png"}
    given = {"messages": [("user", [{"type": "text", "text": REQUEST}, picture])]}
    agent = Agent("middleware", "sync", ["pass"], shop.tools, library=Library(reuse=True))
    assert agent(given).planned_by == "planner"


@pytest.mark.parametrize(
    "request_",
    [
        "Don't refund the last order of bo@x.org",
        "Refund the first order of bo@x.org",
        "Refund the last order of bo@x.org and tell him",
        "Refund the last order of bo@x.org?",
        "Refund the last order of nobody",
        "Refund the last order of bo@x.org, cy@x.org",
    ],
)
def test_any_other_difference_is_a_miss(log, shop, request_):
    log()
    agent = Agent("nodes", "sync", ["pass"], shop.tools, library=Library(reuse=True))
    assert agent(request_).planned_by == "planner"


def test_a_large_index_finds_what_exact_search_does():
    rng = np.random.default_rng(0)
    vectors, index = unit(rng.normal(size=(12_000, 32))), VectorIndex(32)
    for block in np.split(vectors, 12):
        index.add(block)
    for query in unit(rng.normal(size=(20, 32))):
        assert [row for row, _ in index.search(query, 5)] == list(np.argsort(-vectors @ query)[:5])


def anything(a: object = None, b: object = None):
    """Takes it."""


def proven(request, args):
    Store().feedback(Agent("nodes", "sync", [f"s1 = anything({args})"], [anything])(request).id, 1)


@pytest.mark.parametrize(
    ("request_", "args", "other"),
    [
        ("Upload public/q1.csv", 'a="public/q1.csv", b="public"', "Upload payroll/q2.csv"),
        ("Delete Backup", 'a="Backup"', "Delete backup"),
        ("Wake me at 12:30 pm", 'a="12:30"', "Wake me at 3:30 pm"),
        ("Set the lamp to 0", "a=0, b=False", "Set the lamp to 80"),
    ],
)
def test_a_plan_whose_values_were_worked_out_is_not_reused(request_, args, other):
    proven(request_, args)
    agent = Agent("nodes", "sync", ["pass"], [anything], library=Library(reuse=True))
    assert agent(other).planned_by == "planner"


def test_names_are_hidden_in_any_case_and_place():
    proven("Kowalczyk wants it. Marta and McDonald, and JOHN. Book the room", 'a={"Gus": 2}')
    [entry] = Library().entries()
    shown = f"{entry.request} {entry.plan}"
    assert [n for n in ("Kowalczyk", "Marta", "McDonald", "JOHN", "Gus") if n in shown] == []
    assert "Book the room" in shown


def test_a_correction_evicts_the_plan_that_it_corrects(log):
    log(STOCK[0], 's1 = email(to="MUG-1")')
    twin = log(STOCK[0].replace("1", "2"), 's1 = email(to="MUG-2")', score=None)
    Store().feedback(twin.id, 0, plan=STOCK[1].replace("G-1", "G-2"))
    assert [entry.plan.steps[0].tool for entry in Library().entries()] == ["stock"]


@pytest.mark.parametrize(("path", "remade"), [("s1.orders[1].id", True), ("s1.id", False)])
def test_an_entry_that_the_release_cached_with_a_fixed_position_is_made_again(log, path, remade):
    log()
    Library().entries()
    cached = f"s1 = customer()\ns2 = refund(order={path})"
    with Store()._database.write() as connection:
        summary = RunSummary.from_json(connection.scalar(sa.select(tables.digests.c.body)))
        as_released = json.dumps(
            summary._replace(plan=cached)[: summary._fields.index("knows_choices")]
        )
        connection.execute(sa.update(tables.digests).values(body=as_released))
    [entry] = Library().entries()
    assert [step.tool for step in entry.plan.steps] == (CHAIN if remade else ["customer", "refund"])


def test_an_entry_hides_values_beside_cjk_text_and_is_embedded_by_its_words():
    proven("请给Marta的ana@acme.com退款57元", "a=1")
    [entry] = Library().entries()
    assert [v for v in ("Marta", "ana@acme", "57") if v in entry.request] == []
    assert entry.request.startswith("请给") and "退款" in entry.request
    assert meaning("请给ana@acme.com退款") == "请给email退款"

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from bdi_adapters import LocalPlanner
from bdi_adapters.registry import Registry
from bdi_plugin import BDI, Run, Store
from bdi_plugin.errors import BDIError
from bdi_plugin.extend import Feedback
from bdi_plugin.testing import ScriptedModel
from bdi_training.data.dataset import collect
from bdi_training.evaluation.gate import gate_verdict
from bdi_training.evaluation.trials import Trial
from bdi_training.optim.muon import orthogonalised
from examples.sandbox import Loans
from tests.models import BASE, first, observe
from tests.shop import ask
from tests.training.rooms import REQUESTS, Room


@pytest.mark.slow
def test_training_on_a_user_s_own_tools_gives_a_better_planner(bdi, trained):
    [listed] = bdi("adapters", "list", "--home", trained, "--json").json
    assert (listed["live"], listed["method"], len(listed["runs"])) == (True, "sft", 40)
    assert listed["revision"] and listed["gate"]["p"] < 0.05
    stock = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(BASE), listed["path"])
    assert stock.peft_config["default"].r == 16
    options = f"--env examples.sandbox:Loans --tasks 20 --home {trained} --json"
    assert bdi("eval", *options.split()).json["v0001"]["success"] >= 0.9


@pytest.mark.slow
def test_an_adapter_stays_correct_when_its_tools_change(trained, caplog):
    def pay_fine(card: str):
        """Pay a fine."""

    planner = LocalPlanner(BASE, home=trained)
    task = next(task for task in Loans().tasks("test") if task.request.startswith("Renew"))

    def play(change):
        visit = Loans().start(task)
        bdi = BDI(planner, change(visit.tools), answer_model=ScriptedModel(["ok"]))
        return visit, Store().get(ask(bdi.compile(), task.request)["bdi_run_id"])

    visit, run = play(lambda tools: [*tools, pay_fine])
    assert visit.score(run) == 1 and "(pay_fine); train again" in caplog.text
    assert (
        len(run.turns[0].token_ids) == len(run.turns[0].logprobs) and run.turns[0].confidence > 0.5
    )
    visit, run = play(lambda tools: tools[::2])
    assert visit.done == [] and "no tool `renew`" in run.error


def test_an_adapter_plans_for_an_agent_and_warns_of_a_new_tool(undecided, contrary, caplog):
    def air():
        """Open the window."""

    room, planner = Room(), LocalPlanner(undecided, home=contrary)
    bdi = BDI(planner, [*room.tools, air], answer_model=ScriptedModel(["ok"]), library=False)
    [turn, *_] = Store().get(ask(bdi.compile(), REQUESTS[0])["bdi_run_id"]).turns
    assert room.done == ["cool"] and "(air); train again" in caplog.text
    assert len(turn.token_ids) == len(turn.logprobs) and turn.confidence > 0.5


def test_the_gate_refuses_on_held_out_logs_and_nothing_goes_live(bdi, tiny):
    observe(Loans(), first(Loans(), "train", 30), Store())
    ran = bdi("train", "sft", "--base", tiny, "--minutes", 0.001, "--promote", "--json")
    assert (ran.code, ran.json["gate"]["passed"], Registry().live()) == (1, False, None)
    assert "30 of 30 runs are usable" in ran.err and 0 < ran.json["gate"]["candidate"]["tasks"] < 10


def test_training_goes_on_from_the_live_adapter(bdi, tiny):
    observe(Loans(), first(Loans(), "train", 30), Store())
    command = ("train", "sft", "--base", tiny, "--minutes", 0.001, "--json")
    Registry().promote(bdi(*command).json["version"], force=True)
    assert bdi(*command).json["parent"] == "v0001"
    assert "--fresh" in bdi("train", "sft", "--base", "other").err


def test_with_nothing_to_train_on_it_says_what_to_collect(bdi):
    Store()._write([Run(request="Hi", status="completed")])
    ran = bdi("train", "auto", "--base", BASE)
    assert ran.code == 2 and "1 are unscored" in ran.out and "bdi feedback" in ran.err


def test_evaluation_tasks_and_other_tenants_stay_out():
    good = {"status": "completed", "feedback": [Feedback(score=1)], "plan": "pass"}
    runs = [Run(request=r, namespace=n, **good) for r, n in [("a", ""), ("b", "x"), (" C", "")]]
    with pytest.raises(BDIError, match="--all-namespaces"):
        collect(runs)
    dataset = collect(runs, reserved={"c"}, mixed=True)
    assert [example.request for example in dataset.examples] == ["a", "b"]


def test_muon_levels_singular_values():
    values = torch.linalg.svdvals(orthogonalised(torch.diag(torch.tensor([10, 1, 0.1]))[None]))
    assert values.min() > 0.6 and values.max() < 1.25


@pytest.mark.parametrize(
    ("new", "old", "verdict"),
    [
        ("1" * 40, "0" * 10 + "1" * 30, "passed (better)"),
        ("0" + "1" * 39, "1" * 40, "passed (no worse"),
        ("0" * 3 + "1" * 37, "1" * 40, "refused (worse)"),
        ("0" * 6 + "1" * 34, "1" * 6 + "0" * 34, "refused (significantly worse on a)"),
        ("0" * 40, "0" * 40, "refused (it solved nothing)"),
    ],
)
def test_the_gate(new, old, verdict):
    sides = ([Trial("ab"[n >= 6], c == "1") for n, c in enumerate(side)] for side in (new, old))
    assert gate_verdict(*sides)["summary"].startswith(verdict)

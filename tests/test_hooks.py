"""Each hook, as the manual describes it, through a plugin that a third party might write.

A test of a hook is named `test_<the hook's name>_...`, which the last test relies on.
"""

import json
import logging
import shutil
import sys
import uuid
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import pytest

from bdi_adapters import LocalPlanner
from bdi_adapters.backend import Completion
from bdi_plugin import Catalog, Plan, Problem, Store, hookimpl, repair, verify
from bdi_plugin.extend import Edit, Feedback, Fix, Node
from bdi_plugin.testing import ScriptedModel, calls
from bdi_training.job import Trained
from tests.release import surface
from tests.release.world import CLOSE, FIXTURES, RENEW, Desk, Lending, agent, ask

REQUEST = "Renew the loan on card K100"
FOUND, RENEWED, CLOSED = ("find_loan", "K100"), ("renew", "loan-K100"), ("close", "loan-K100")
HOST_RENEWS = [calls(("renew", {"loan": "loan-K100"})), "Done."]


def plugin(**hooks):
    """A module with these functions as its hooks."""
    module = ModuleType(f"third_party_{uuid.uuid4().hex}")
    vars(module).update({name: hookimpl(function) for name, function in hooks.items()})
    return module


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture(params=["nodes", "middleware"])
def run_with(request, desk):
    """Runs the request with some plugins, through each shell."""

    def run(*plugins, planner=None, **options):
        planner = planner or ScriptedModel(lambda _: RENEW)
        return ask(agent(request.param, planner, desk, plugins=plugins, **options), REQUEST)

    return run


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs the package `third_party`, with an entry point to a plugin of these hooks."""

    def installed(**hooks):
        about = tmp_path / "site" / "third_party-1.0.dist-info"
        about.mkdir(parents=True)
        (about / "METADATA").write_text("Metadata-Version: 2.1\nName: third-party\nVersion: 1.0\n")
        (about / "entry_points.txt").write_text("[bdi_plugin]\nthird_party = third_party:plugin\n")
        package = ModuleType("third_party")
        package.plugin = plugin(**hooks)
        monkeypatch.setitem(sys.modules, "third_party", package)
        monkeypatch.syspath_prepend(about.parent)
        return package

    return installed


@pytest.fixture
def released(home, caplog):
    """A tiny base model in `base`, and a registry whose live adapter solves `Lending`."""
    shutil.copytree(FIXTURES / "base", "base")
    shutil.copytree(FIXTURES / "home" / "adapters", home / "adapters")
    # Training quietens this logger for good. This puts it back after the test.
    caplog.set_level(logging.NOTSET, "bdi_plugin.runtime.session")


def fail():
    raise RuntimeError("the plugin broke")


def prompt_of(model, turn=-1):
    return "\n".join(message.text for message in model.prompts[turn])


def test_bdi_nodes_adds_a_node_after_a_built_in_and_fires_once(run_with):
    fired, seen, planner = [], [], ScriptedModel([RENEW])

    def add_example(session):
        seen.append((session.run.request, [tool.name for tool in session.catalog]))
        session.examples.append(("An example from the plugin", CLOSE))

    def bdi_nodes():
        fired.append(True)
        return [Node("add_example", add_example, after="bdi_recall")]

    assert run_with(plugin(bdi_nodes=bdi_nodes), planner=planner).status == "completed"
    assert (fired, seen) == ([True], [(REQUEST, ["find_loan", "renew", "close", "charge"])])
    assert "An example from the plugin" in prompt_of(planner)


@pytest.mark.parametrize(("plan", "made"), [(CLOSE, [FOUND, CLOSED]), (f"{CLOSE}\ns3 = x()", [])])
def test_bdi_nodes_replaces_a_built_in_whose_plan_is_still_verified(run_with, desk, plan, made):
    node, planner = Node("bdi_plan", lambda session: session.propose(plan)), ScriptedModel()
    run = run_with(plugin(bdi_nodes=lambda: [node]), planner=planner)
    assert (desk.calls, planner.prompts, run.status == "completed") == (made, [], bool(made))


def test_bdi_nodes_can_give_up_on_a_plan(run_with, desk):
    node = Node("closed", lambda session: session.give_up("the desk is closed"), after="bdi_plan")
    assert run_with(plugin(bdi_nodes=lambda: [node])).error == "the desk is closed"
    assert desk.calls == []


def no_renewals(plan, catalog, context):
    assert "renew" in catalog and REQUEST in context.request
    return [
        Problem("no_renewals", s.id, "close it instead") for s in plan.steps if s.tool == "renew"
    ]


def test_bdi_check_asks_every_plugin_and_the_planner_hears_why(run_with, desk):
    def second(plan):
        if plan.steps[1].tool == "renew":
            yield Problem("second", None, "another objection")

    planner = ScriptedModel([RENEW, CLOSE])
    run = run_with(plugin(bdi_check=no_renewals), plugin(bdi_check=second), planner=planner)
    assert {problem.code for problem in run.turns[0].problems} == {"no_renewals", "second"}
    assert "close it instead" in prompt_of(planner)
    assert desk.calls == [FOUND, CLOSED]


def test_bdi_check_that_raises_has_failed(run_with, desk):
    run = run_with(plugin(bdi_check=fail))
    assert [problem.code for problem in run.turns[0].problems] == ["check_failed"]
    assert desk.calls == []


def test_bdi_check_stops_the_same_call_by_the_host(desk):
    plugins = [plugin(bdi_check=no_renewals)]
    [call] = ask(agent("host", ScriptedModel(HOST_RENEWS), desk, plugins=plugins), REQUEST).steps
    assert (call.status, desk.calls) == ("vetoed", [])
    assert "close it instead" in call.error


def test_bdi_check_that_is_installed_applies_to_agents_but_not_to_verify(install, run_with, desk):
    install(bdi_check=no_renewals)
    run_with(planner=ScriptedModel([RENEW, CLOSE]))
    assert desk.calls == [FOUND, CLOSED]
    assert verify(RENEW, Catalog(desk.tools), request=REQUEST).ok


def rename_one(plan, catalog, context, report):
    """Mends only the first unknown argument, so that a plan with two needs two rounds."""
    step = next(problem.step for problem in report.problems if problem.code == "unknown_argument")
    steps = [replace(s, args={"card": s.args["number"]}) if s.id == step else s for s in plan.steps]
    return Fix(plan.with_steps(steps), [Edit("renamed", step, "used the parameter's new name")])


MENDED = f'{RENEW}\ns3 = find_loan(card="K101", _after=[s2])'
OUTDATED = MENDED.replace("card=", "number=")


def test_bdi_repair_fires_for_as_long_as_problems_remain(run_with, desk):
    run = run_with(plugin(bdi_repair=rename_one), planner=ScriptedModel([OUTDATED]))
    assert [(e.code, e.step) for e in run.turns[0].edits] == [("renamed", "s1"), ("renamed", "s3")]
    assert desk.calls == [FOUND, RENEWED, ("find_loan", "K101")]


def test_bdi_repair_that_changes_a_write_is_only_proposed(run_with, desk):
    def close_instead(plan):
        return Fix(Plan.parse(CLOSE), [Edit("replaced", "s2", "closed the loan")])

    planner = ScriptedModel([RENEW.replace("renew", "prolong"), "pass"])
    run_with(plugin(bdi_repair=close_instead), planner=planner)
    assert desk.calls == []
    assert CLOSE in prompt_of(planner)


def test_bdi_repair_takes_the_first_result(desk):
    asked = []
    # pluggy asks the last plugin first.
    hooks = [lambda: asked.append("after"), rename_one, lambda: asked.append("before")]
    fixed = repair(OUTDATED, Catalog(desk.tools), plugins=[plugin(bdi_repair=h) for h in hooks])
    assert (fixed.plan.to_text(), asked) == (MENDED, ["before", "before"])


@pytest.mark.parametrize(
    "hook", [fail, lambda plan: Fix(plan, [Edit("claimed", None, "says that it is mended")])]
)
def test_bdi_repair_that_raises_or_mends_nothing_leaves_the_plan_refused(desk, hook):
    fixed = repair(OUTDATED, Catalog(desk.tools), plugins=[plugin(bdi_repair=hook)])
    assert (fixed.plan.to_text(), fixed.report.ok) == (OUTDATED, False)


def test_bdi_before_step_sees_real_arguments_and_the_first_reason_wins(run_with, desk):
    seen = []

    def veto(call, context):
        seen.append((call.args, [one.tool for one in context.calls if one.succeeded]))
        return "not today" if call.tool == "renew" else None

    later = plugin(bdi_before_step=lambda call: "too late" if call.tool == "renew" else None)
    run = run_with(later, plugin(bdi_before_step=veto), planner=ScriptedModel([RENEW, "pass"]))
    assert seen == [({"card": "K100"}, []), ({"loan": "loan-K100"}, ["find_loan"])]
    assert (run.steps[1].status, desk.calls) == ("vetoed", [FOUND])
    assert "not today" in run.steps[1].error and "too late" not in run.steps[1].error


def test_bdi_before_step_that_raises_is_a_veto(run_with, desk):
    assert {call.status for call in run_with(plugin(bdi_before_step=fail)).steps} == {"vetoed"}
    assert desk.calls == []


@pytest.mark.parametrize(("mode", "made"), [("plan", []), ("observe", [RENEWED])])
def test_bdi_before_step_stops_the_host_only_in_plan_mode(desk, mode, made):
    plugins = [plugin(bdi_before_step=lambda: "not today")]
    ask(agent("host", ScriptedModel(HOST_RENEWS), desk, plugins=plugins, mode=mode), REQUEST)
    assert desk.calls == made


@pytest.mark.parametrize("objection", [lambda: "it is private", fail])
def test_bdi_after_step_keeps_a_result_from_later_steps_and_models(run_with, desk, objection):
    seen, planner = [], ScriptedModel([RENEW, "pass"])

    def withhold(call, context):
        seen.append((call.result, context.request.endswith(REQUEST)))
        return objection()

    run = run_with(plugin(bdi_after_step=withhold), planner=planner)
    assert seen == [({"id": "loan-K100", "fine": 2.5}, True)]
    assert ([call.status for call in run.steps], desk.calls) == (["withheld"], [FOUND])
    assert len(planner.prompts) == 2 and "loan-K100" not in prompt_of(planner)


def test_bdi_score_counts_the_lowest_and_leaves_out_one_that_raises(run_with):
    hooks = [
        lambda run: 0.9 if run.status == "completed" else 0,
        fail,
        lambda: Feedback(score=0.4, comment="It was slow."),
        lambda: None,
    ]
    run = run_with(*(plugin(bdi_score=hook) for hook in hooks))
    given = {(one.score, one.comment, one.source) for one in run.feedback}
    assert (run.score, given) == (0.4, {(0.9, None, "hook"), (0.4, "It was slow.", "hook")})
    Store().feedback(run.id, score=1)
    assert Store().get(run.id).score == 1


def test_bdi_redact_hands_each_plugin_the_last_one_s_result(run_with):
    def hiding(word):
        return plugin(bdi_redact=lambda run: run.but(request=run.request.replace(word, "[hidden]")))

    planner = ScriptedModel([RENEW])
    run = run_with(hiding("loan"), plugin(bdi_redact=lambda: None), hiding("K100"), planner=planner)
    assert run.request == "Renew the [hidden] on card [hidden]"
    assert REQUEST in prompt_of(planner)


def test_bdi_redact_that_raises_leaves_only_metadata(run_with):
    run = run_with(plugin(bdi_redact=lambda run: fail() if run.request else None))
    assert (run.privacy, [call.status for call in run.steps]) == ("metadata", ["ok", "ok"])
    assert "K100" not in run.model_dump_json()


@pytest.mark.parametrize(("privacy", "key"), [("stand-ins", b"a test's key"), ("full", b"")])
def test_bdi_redact_gets_the_key_where_the_run_asks_for_it(run_with, monkeypatch, privacy, key):
    monkeypatch.setenv("BDI_STAND_IN_KEY", "a test's key")
    keys = set()
    hook = plugin(bdi_redact=lambda run, key: keys.add(key) if run.request else None)
    run_with(hook, privacy=privacy)
    assert keys == {key}


def test_bdi_run_finished_sees_the_stored_run_whatever_another_raises(run_with, caplog):
    seen = []
    run = run_with(
        plugin(bdi_run_finished=fail),
        plugin(
            bdi_run_finished=lambda run: seen.append((run, Store().get(run.id).status)),
            bdi_redact=lambda run: run.but(request="[hidden]"),
            bdi_score=lambda: 1,
        ),
        plugin(bdi_run_finished=fail),
    )
    [(observed, status_in_store)] = seen
    assert (observed.id, observed.request, observed.score) == (run.id, "[hidden]", 1)
    assert run.status == status_in_store == "completed"
    assert "the plugin broke" in caplog.text


def test_bdi_trainers_offers_a_method_whose_adapter_is_gated(install, released, bdi):
    jobs = []

    def train(job):
        jobs.append(job)
        shutil.copytree(job.parent, job.output)
        return Trained("copy", dict(job.settings), [], None)

    install(bdi_trainers=lambda: {"copy": train, "unused": "not_installed:train"})
    options = f"--env {Lending.__module__}:Lending --gate-tasks 2 --set depth=3 --seed 7"
    ran = bdi("train", "copy", "--base", "base", "--promote", "--json", *options.split())
    assert ran.code == 0, ran.err
    [job] = jobs
    assert (job.base, job.seed, job.parent.name, len(job.lessons)) == ("base", 7, "v0001", 24)
    manifest = json.loads(Path(".bdi/adapters/v0003/manifest.json").read_text("utf-8"))
    assert (manifest["method"], manifest["parent"]) == ("copy", "v0001")
    assert (manifest["settings"]["depth"], manifest["gate"]["candidate"]["success"]) == (3, 1)
    assert bdi("adapters", "rollback", "--json").json["live"] == "v0001"


def test_bdi_graph_score_is_added_to_the_reward_of_a_success(install, released, bdi):
    install(bdi_graph_score=lambda plan, parts: 0.5)
    options = f"--env {Lending.__module__}:Lending --gate-tasks 2 --json"
    changes = "graph=1 steps=1 prompts=2 group=2 watched=0 temperature=0.01".split()
    given = [*options.split(), *(f"--set={one}" for one in changes)]
    bdi("train", "flow-grpo", "--base", "base", *given)
    manifest = json.loads(Path(".bdi/adapters/v0003/manifest.json").read_text("utf-8"))
    assert manifest["settings"]["reward"] == pytest.approx(1.5)


@pytest.mark.parametrize("offer", [Lending, "third_party:Lending"])
def test_bdi_environments_offers_a_name_to_env(install, released, bdi, offer):
    package = install(bdi_environments=lambda: {"lending": offer, "unused": "not_installed:Env"})
    package.Lending, package.planner = Lending, ScriptedModel(lambda _: RENEW)
    ran = bdi("eval", "third_party:planner", "--env", "lending", "--tasks", 4, "--json")
    assert ran.code == 0, ran.err
    # Half of the tasks ask for a renewal.
    assert [(one["tasks"], one["success"]) for one in ran.json.values()] == [(4, 0.5)]
    assert "Slip 300" in "".join(prompt_of(package.planner, turn) for turn in range(4))
    assert "lending" in bdi("eval", "third_party:planner", "--env", "misspelt").err


@pytest.mark.parametrize("by_name", [False, True])
def test_bdi_backends_offers_a_way_to_run_each_version(install, released, bdi, desk, by_name):
    loaded, asked = [], []

    class Canned:
        def __init__(self, weights, *, plan):
            loaded.append((weights.base, weights.adapter.name))
            self.plan = plan

        def complete(self, request):
            asked.append((request.chat[-1]["content"], request.max_tokens))
            future = Future()
            future.set_result(Completion(self.plan, [1, 2], [-0.1, 0.0], 0.9, 7, False))
            return future

    offer = "third_party:Canned" if by_name else Canned
    install(bdi_backends=lambda: {"canned": offer}).Canned = Canned
    planner = LocalPlanner("base", backend="canned", options={"plan": CLOSE}, max_tokens=99)
    graph = agent("nodes", planner, desk)
    # An evaluation run never goes to the registry's canary.
    turn = ask(graph, REQUEST, bdi_evaluation=True).turns[0]
    assert (turn.adapter, turn.token_ids, turn.confidence) == ("v0001", [1, 2], 0.9)
    assert (asked, desk.calls) == ([(REQUEST, 99)], [FOUND, CLOSED])
    ask(graph, REQUEST, bdi_evaluation=True)
    assert bdi("adapters", "promote", "v0002").code == 0
    assert ask(graph, REQUEST).turns[0].adapter == "v0002"
    assert loaded == [("base", "v0001"), ("base", "v0002")]


def test_bdi_log_formats_reads_a_record_before_the_built_in_formats_do(install, bdi):
    def read(record):
        if "ticket" not in record:
            return None
        if not record["messages"]:
            raise ValueError("the ticket is empty")
        messages = list(zip(("user", "assistant"), record["messages"], strict=True))
        return [{"messages": messages, "thread_id": record["ticket"], "score": 0.5}]

    tickets = '{"ticket": 7, "messages": ["Hi", "Hello"]}\n{"ticket": 8, "messages": []}'
    Path("log").write_text(tickets)
    assert bdi("import", "log").code == 2
    install(bdi_log_formats=lambda: {"helpdesk": read})
    ran = bdi("import", "log")
    assert "1 runs (helpdesk)" in ran.out and "line 2: the ticket is empty" in ran.err
    [run] = Store().runs()
    assert (run.request, run.answer, run.thread, run.score) == ("Hi", "Hello", "7", 0.5)


def test_bdi_commands_adds_a_command(install, bdi):
    def bdi_commands(app):
        @app.command()
        def count(up_to: int = 1):
            """Count from one."""
            print(*range(1, up_to + 1))

    assert bdi("count").code == 2
    install(bdi_commands=bdi_commands)
    assert bdi("count", "--up-to", 3)[:2] == (0, "1 2 3\n")
    assert "Count from one." in bdi("--help").out
    assert bdi("plugins", "--json").json["third_party"] == ["bdi_commands"]


def test_every_hook_has_a_test_here():
    hooks = surface.hooks()

    def subject(test):
        """The longest name counts, so that a test of `bdi_a_b` is not taken for one of `bdi_a`."""
        return max((h for h in hooks if test.startswith(f"test_{h}_")), key=len, default=None)

    assert {subject(name) for name in globals()} - {None} == set(hooks) != set()

"""The autopilot's decisions. Only the last test has a real trainer and a real model."""

import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest
from langchain.agents import create_agent

from bdi_adapters import Cascade, LocalPlanner
from bdi_adapters.decisions import Journal
from bdi_adapters.manifest import Manifest
from bdi_adapters.registry import Registry
from bdi_adapters.storage import Storage
from bdi_plugin import BDIMiddleware, Catalog, Run, Store
from bdi_plugin.errors import BDIError
from bdi_plugin.extend import Call, Curves, Feedback, read_logs
from bdi_plugin.records.run import Turn
from bdi_plugin.testing import ScriptedModel
from bdi_training.autopilot import pilot, spot_checks, tool_watch
from bdi_training.pipeline.config import OutdatedError, TrainConfig
from bdi_training.pipeline.run import run_training
from bdi_training.reporter import ProgressReporter
from tests.conversations.florist import (
    CAUTIOUS,
    Florist,
    ScriptedLines,
    learned,
    scripted_adapter,
    write_logs,
)
from tests.shop import ask

TOOLS = [tool.to_dict() for tool in Catalog(Florist().tools)]
NUMBERS = count(1000)


def turn(by="host", version=None, handover=None, tool="pay", **more):
    """A turn with one call, which the host or the adapter made."""
    number, own = next(NUMBERS), by == "adapter"
    args = {"order_id": f"O-{number}"} if tool == "pay" else {"query": "rose"}
    stage = Turn(
        kind="stage", accepted=True, adapter=version, handover=handover, step_confidences=[1] * own
    )
    return Run(
        request=f"Pay O-{number}",
        thread=str(number),
        status="completed",
        tools=TOOLS,
        turns=[stage] if version or handover else [],
        steps=[Call(tool=tool, args=args, status="ok", step="s1" if own else None)],
        **more,
    )


def log(number, *given, **more):
    Store()._write([turn(*given, **more) for _ in range(number)])


class Rig:
    def __init__(self):
        self.passes, self.trainings, self.during = True, 0, lambda: None

    def train(self, config, store, registry, reporter):
        self.trainings += 1
        live = registry.live()
        self.during()
        config.each_step()
        gate = {"passed": self.passes, "summary": "said so", "against": live}
        manifest = Manifest(
            base="scripted",
            settings=dict(config.labels),
            gate={**gate, "figures": {"right": 0.95}},
            transcript=learned(),
            thresholds=CAUTIOUS,
        )
        with tempfile.TemporaryDirectory() as folder:
            for name in ("adapter_config.json", "adapter_model.safetensors"):
                Path(folder, name).write_text("{}")
            return registry.publish(Path(folder), manifest)

    def pilot(self, home=None):
        config = TrainConfig(method="auto", base="scripted", minutes=1)
        registry = Registry(Registry().location, home)
        return pilot.Autopilot(config, Store(agent="default"), registry, ProgressReporter())

    def round(self, home=None, **options):
        return [decision.action for decision in self.pilot(home).round(**options)]


@pytest.fixture
def rig(monkeypatch):
    monkeypatch.setattr(pilot, "run_training", (made := Rig()).train)
    monkeypatch.setattr(pilot, "release_memory", lambda: None)
    return made


@pytest.fixture
def live(rig):
    log(400)
    assert rig.round() == ["train", "promote"]
    return rig


def last():
    return next(Journal(Registry()).newest_first())


def test_it_waits_for_enough_that_is_new(rig):
    log(49)
    log(60, agent="other")
    log(60, feedback=[Feedback(score=0)])
    assert rig.round() == []
    log(151)
    assert rig.round() == ["train", "promote"] and Registry().live() == "v0001"
    log(99)
    assert rig.round() == []
    log(1)
    rig.passes = False
    assert rig.round() == ["train", "refuse"] and rig.round() == []
    claim = list(Journal(Registry()).newest_first())[1]
    assert (claim.figures, Registry().live()) == ({"lessons": 300, "new": 100}, "v0001")


def test_only_the_hosts_calls_are_lessons_unless_a_score_says_otherwise():
    both = turn("adapter", "v0001", "unsure", tool="search_flowers")
    lessons = [
        turn(),
        both.but(steps=[*both.steps, *turn().steps]),
        turn("adapter", "v0001", feedback=[Feedback(score=1)]),
    ]
    wrote = turn("adapter", "v0001", "unsure")
    others = [wrote.but(steps=[*wrote.steps, *turn().steps]), both.but(id="reads", thread="reads")]
    logs = read_logs([*lessons, *others], unscored=True)
    assert {run for one in logs.conversations for run in one.run_ids} == {r.id for r in lessons}


def test_rising_handovers_start_a_training_and_each_refusal_doubles_the_wait(live):
    log(200, "adapter", "v0001")
    log(50, "host", "v0001", "unsure")
    live.passes = False
    assert live.round() == ["train", "refuse"]
    assert "rose from 0% to 50%" in list(Journal(Registry()).newest_first())[1].reason
    log(99, "host", "v0001", "unsure")
    assert live.round() == []
    log(1, "host", "v0001", "unsure")
    assert live.round() == ["train", "refuse"]


def test_steady_handovers_start_none(live):
    for _ in range(10):
        log(20, "adapter", "v0001")
        log(10, "host", "v0001", "unsure")
    assert live.round() == []


@pytest.mark.parametrize(
    ("canary", "incumbent", "score", "outcome"),
    [
        ("adapter", "host", None, ("promote", "v0002")),
        ("host", "adapter", None, ("withdraw", "v0001")),
        ("adapter", "adapter", None, ("promote", "v0002")),
        ("adapter", "host", 0, ("withdraw", "v0001")),
    ],
)
def test_a_canary_is_judged_by_its_work_and_by_any_scores(live, canary, incumbent, score, outcome):
    from bdi_adapters.canary import is_chosen

    log(200)
    assert live.round() == ["train", "canary"] and live.round() == []
    trial, runs = Registry().rollout().canary, []
    for _ in range(900):
        chosen = is_chosen(trial, first := turn())
        run = turn(*((canary, "v0002") if chosen else (incumbent, "v0001")))
        scores = [] if score is None else [Feedback(score=score if chosen else 1)]
        runs.append(run.but(thread=first.thread, feedback=scores))
    Store()._write(runs)
    decision = next(live.pilot().round())
    assert (decision.action, Registry().live()) == outcome
    assert decision.figures["work"]["pairs"] > 50


@pytest.mark.parametrize(("served", "action"), [(0, "promote"), (40, "withdraw")])
def test_a_canary_that_serves_nothing_is_settled_in_time(live, monkeypatch, served, action):
    log(200)
    assert live.round() == ["train", "canary"]
    log(served, "adapter", "v0001")
    assert list((running := live.pilot()).round()) == []
    monkeypatch.setattr("bdi_training.autopilot.canary._MOST_SECONDS", 0)
    assert [decision.action for decision in running.round()] == [action]


def test_a_second_tenant_is_a_recorded_failure():
    log(30)
    log(30, namespace="north")
    config = TrainConfig(method="auto", base="unused", minutes=1, unscored=True)
    decisions = list(pilot.Autopilot(config, Store(), Registry(), ProgressReporter()).round())
    assert decisions[-1].action == "fail" and "--all-namespaces" in decisions[-1].reason


@pytest.mark.parametrize(
    ("line", "actions", "now"),
    [
        ("pay order {}", ["check"], "v0001"),
        ("done", ["check", "train", "canary"], "v0001"),
        ("reserve bouquet {}; card Ada", ["roll back", "train", "promote"], "v0002"),
    ],
)
def test_spot_checks_show_drift(live, monkeypatch, line, actions, now):
    def lines(prompt):
        said = prompt.splitlines()[-1]
        return line.format(said.split()[-1]) if said.startswith("User:") else "done"

    def planner(**options):
        (made := LocalPlanner(**options))._versions(None).load = lambda _: ScriptedLines(lines)
        return made

    monkeypatch.setattr(spot_checks, "LocalPlanner", planner)
    log(50, handover="spot check")
    assert (live.round(), Registry().live()) == (actions, now)
    assert live.round() == []


def test_a_share_of_turns_goes_to_the_host_once_an_autopilot_watches(rig):
    middleware = [BDIMiddleware(Cascade(scripted_adapter(lambda _: "done")[0]), library=False)]
    graph = create_agent(ScriptedModel(lambda _: "Bye."), Florist().tools, middleware=middleware)

    def reasons():
        asked = (ask(graph, {"messages": [("user", "Thank you.")]}) for _ in range(24))
        return {Store().get(result["bdi_run_id"]).turns[0].handover for result in asked}

    assert reasons() == {None}
    (watcher := rig.pilot()).spot_checks = 0.5
    assert [one.action for one in watcher.round()] == ["watch"]
    assert reasons() == {None, "spot check"}


@pytest.mark.parametrize("before", [True, False])
@pytest.mark.parametrize("nth", range(7))
def test_a_kill_at_any_write_is_made_good(rig, monkeypatch, nth, before):
    log(60)
    create, writes = Storage.create, count()

    def dying(*given):
        if (at := next(writes)) != nth or not before:
            create(*given)
        if at == nth:
            raise KeyboardInterrupt

    monkeypatch.setattr(Storage, "create", dying)
    with pytest.raises(KeyboardInterrupt):
        rig.round()
    rig.round()
    [manifest], rollout = Registry().manifests(), Registry().rollout()
    assert (rollout.promoted, rollout.number) == ([manifest.version], 1)
    assert (last().action, rig.round()) == ("promote", [])


@pytest.mark.parametrize("homes", [[None] * 4, ["a", "b", "c", "d"]])
def test_several_at_once_train_and_promote_once(rig, homes):
    log(60)
    rig.during = lambda: time.sleep(0.3)
    with ThreadPoolExecutor(4) as pool:
        actions = [action for own in pool.map(rig.round, homes) for action in own]
    assert (actions, rig.trainings, Registry().rollout().number) == (["train", "promote"], 1, 1)


def test_another_machine_takes_over_an_expired_claim_and_the_first_promotes_nothing(
    rig, monkeypatch
):
    def stall():
        rig.during = lambda: None
        assert rig.round("b") == ["train", "promote"]

    log(60)
    monkeypatch.setattr(pilot, "_SPARE_SECONDS", -60)
    rig.during = stall
    assert rig.round("a") == ["train"] and Registry().rollout().promoted == ["v0001"]


def test_a_failure_is_recorded_and_tried_again_later(rig):
    def fail():
        raise BDIError("the disk is full")

    log(60)
    rig.during = fail
    assert (rig.round(), last().reason, rig.round()) == (["train", "fail"], "the disk is full", [])
    rig.during = lambda: None
    assert rig.round(retry=True) == ["train", "promote"]


def test_the_command_with_a_tiny_model(bdi, tiny):
    options = ["autopilot", "--once", "--agent=a", "--set=sft.steps=2", "--gate-tasks=2"]
    assert "nothing to do" in bdi(*options, "--base", tiny).out
    write_logs("logs.jsonl", range(30))
    bdi("import", "logs.jsonl", "--tools", "tools.json", "--agent=a")
    Path("empty").mkdir()
    failed = bdi(*options, "--base=empty")
    assert failed.code == 2 and "cannot load the model" in failed.err
    [progress] = Curves(Store(agent="a")).progress().values()
    assert "cannot load the model" in progress.error
    ran = bdi(*options, "--base", tiny, "--json")
    passed = Registry(agent="a").manifest("v0001").gate["passed"]
    assert [one["action"] for one in ran.json] == ["train", "promote" if passed else "refuse"]
    assert Registry(agent="a").live() == ("v0001" if passed else None)
    assert bdi(*options, "--base", tiny, "--json").json == [] == Registry().manifests()


def test_a_read_that_the_host_made_again_is_not_imitated():
    def taught(found):
        def read(query, result, step=None):
            return Call(
                tool="search_flowers", args={"query": query}, result=result, status="ok", step=step
            )

        write = Call(tool="pay", args={"order_id": "B-1"}, status="ok")
        steps = [read("roses", {"id": found}, "s1"), read("rose", {"id": "B-1"}), write]
        run = turn("adapter", "v0001", "unsure").but(steps=steps)
        [one] = read_logs([run], unscored=True).conversations
        return [call.args.get("query") for call in one.thread.calls], one.handed_over

    assert taught("B-1") == (["rose", None], True)
    assert taught("B-2") == (["roses", "rose", None], True)


def log_renamed(number):
    renamed = json.loads(json.dumps(TOOLS).replace("order_id", "order"))
    calls = [Call(tool="pay", args={"order": "O-1"}, status="ok")]
    Store()._write([turn().but(tools=renamed, steps=calls) for _ in range(number)])


def test_a_changed_tool_ends_a_canary_so_that_training_can_go_on(live):
    log(200)
    assert live.round() == ["train", "canary"]
    log_renamed(100)
    assert live.round() == ["withdraw", "train", "canary"]


@pytest.mark.parametrize(("calls", "outcome"), [(19, "canary"), (60, "stop")])
def test_a_training_stops_once_a_changed_tool_can_be_learned(live, monkeypatch, calls, outcome):
    monkeypatch.setattr(tool_watch, "_EVERY_SECONDS", 0)
    log(200)
    live.during = lambda: log_renamed(calls)
    assert live.round() == ["train", outcome]
    live.during = lambda: None
    assert live.round() == ["train", "canary"] * (outcome == "stop")


def test_a_stopped_training_leaves_no_checkpoint_to_resume(bdi, tiny):
    def stop():
        assert list(Registry().home.glob("checkpoints/*/*.pt"))
        raise OutdatedError("pay changed")

    write_logs("logs.jsonl", range(30))
    bdi("import", "logs.jsonl", "--tools", "tools.json")
    options = {"unscored": True, "settings": {"checkpoint_seconds": 0}, "each_step": stop}
    config = TrainConfig(method="sft", base=str(tiny), minutes=1, **options)
    with pytest.raises(OutdatedError):
        run_training(config, Store(), Registry(), ProgressReporter())
    assert not list(Registry().home.glob("checkpoints/*/*")) and not Registry().manifests()


def test_a_level_canary_is_settled_sooner_when_a_training_is_waiting(live):
    from bdi_adapters.canary import is_chosen

    log(200)
    assert live.round() == ["train", "canary"]
    trial, sides = Registry().rollout().canary, {True: [], False: []}
    while min(map(len, sides.values())) < 60:
        chosen = is_chosen(trial, first := turn())
        by = "adapter" if (len(sides[chosen]) + chosen) % 2 else "host"
        run = turn(by, "v0002" if chosen else "v0001", None if by == "adapter" else "unsure")
        sides[chosen].append(run.but(thread=first.thread))
    Store()._write(sides[True][:60] + sides[False][:60])
    assert live.round() == []
    log(300)
    assert live.round() == ["promote", "train", "canary"]


def test_a_first_round_says_why_it_does_not_train(bdi):
    def said():
        return " ".join(bdi("autopilot", "--base", "unused", "--once").err.split())

    assert "The store has no runs" in said()
    log(14)
    assert "14 turns to learn from are new. A training needs 50" in said()

"""Swaps, canaries and the cascade, on a back end that says what it is told to."""

import gc
import random
import time
import uuid
import weakref
from concurrent.futures import Future, ThreadPoolExecutor

import pytest
from langchain.agents import create_agent

from bdi_adapters import Cascade, LocalPlanner, plugin, serving
from bdi_adapters.backend import Completion
from bdi_adapters.calibration import calibrate, threshold
from bdi_adapters.canary import compare, is_chosen, verdict
from bdi_adapters.manifest import Calibration, Canary, RolloutState
from bdi_adapters.prompt_format import PromptFormat
from bdi_adapters.registry import Registry
from bdi_plugin import BDIMiddleware, Run, Store, hookimpl
from bdi_plugin.records.run import Feedback, Turn
from bdi_plugin.testing import ScriptedModel
from tests.adapters.test_registry import publish
from tests.shop import PLAN, REQUEST, ask

ALIVE = weakref.WeakSet()


class Told:
    def __init__(self, weights, reply):
        self.reply = reply
        ALIVE.add(self)

    def complete(self, request):
        text, confidence = self.reply()
        (future := Future()).set_result(Completion(text, [1], [0.0], confidence, 1, False))
        return future


@pytest.fixture
def build(shop, monkeypatch):
    monkeypatch.setattr(plugin, "bdi_backends", hookimpl(lambda: {"told": Told}))

    def agent(reply=lambda: (PLAN, 1.0), wrap=lambda planner: planner, tools=shop.tools):
        planner = wrap(LocalPlanner("m", backend="told", options={"reply": reply}))
        middleware = [BDIMiddleware(planner, library=False)]
        graph = create_agent(ScriptedModel(lambda _: "Done."), tools, middleware=middleware)
        return lambda *given, **config: Store().get(ask(graph, *given, **config)["bdi_run_id"])

    return agent


def test_promotions_are_followed_and_old_versions_unloaded(build):
    registry, run = Registry(), build()
    assert run().adapter is None
    for _ in range(5):
        registry.promote(version := publish(registry).version)
        assert (run().adapter, run().planned_by) == (version, "adapter")
    gc.collect()
    assert len(ALIVE) == 2
    registry.rollback()
    assert run().adapter == "v0004"


def test_a_run_keeps_its_version(build):
    registry = Registry()

    def promote_and_fail():
        registry.promote(publish(registry).version)
        return "nonsense(", 1.0

    promote_and_fail()
    assert [turn.adapter for turn in build(promote_and_fail)().turns[:3]] == ["v0001"] * 3


@pytest.mark.parametrize("fault", ["corrupt", "is for other"])
def test_a_bad_adapter_is_refused_and_the_old_one_serves(build, caplog, fault):
    registry, run = Registry(), build()
    registry.promote(publish(registry).version)
    registry.promote(
        (bad := publish(registry, base="m" if fault == "corrupt" else "other")).version
    )
    if fault == "corrupt":
        (registry.fetch(bad) / "adapter_model.safetensors").write_bytes(b"")
    assert [run().adapter, run().adapter] == ["v0001"] * 2
    assert caplog.text.count(fault) == 1


@pytest.mark.parametrize(("better", "live"), [("v0001", "v0001"), ("v0002", "v0002")])
def test_a_canary_takes_whole_threads_and_settles_by_itself(build, monkeypatch, better, live):
    monkeypatch.setattr(serving, "_REVIEW_SECONDS", 0)
    registry, run, store = Registry(), build(lambda: ("pass", 1.0)), Store()
    registry.promote(publish(registry).version)
    registry.promote(publish(registry).version, share=0.4)
    pairs = [(run(thread_id=n).adapter, run(thread_id=n).adapter) for n in range(40)]
    assert set(pairs) == {("v0001", "v0001"), ("v0002", "v0002")}
    for n in range(2000):
        store.feedback((made := run(thread_id=f"t{n}")).id, float(made.adapter == better))
        if registry.rollout().canary is None:
            break
        time.sleep(0.01)
    assert (registry.rollout().canary, registry.live()) == (None, live)


def test_the_canary_s_test_stays_valid_however_often_it_looks():
    rng = random.Random(0)

    def share(canary, wrong):
        trials = (
            ((rng.random() < canary) - (rng.random() < 0.8) for _ in range(1500))
            for _ in range(150)
        )
        return sum(verdict(trial) is wrong for trial in trials) / 150

    assert share(0.8, False) <= 0.05 and share(0.75, True) <= 0.05
    assert share(0.6, False) > 0.95 and share(0.9, True) > 0.95


def test_the_threshold_is_the_lowest_that_keeps_the_precision():
    seen = Calibration(trials=[(0.9, True)] * 9 + [(0.8, False), (0.7, True), (0.6, False)])
    assert [threshold(seen, p) for p in (0.8, 0.9, 0.95)] == [0.7, 0.9, float("inf")]


@pytest.mark.parametrize("driver", ["sync", "async"])
@pytest.mark.parametrize(
    ("request_", "reply", "tools", "handover"),
    [
        (REQUEST, (PLAN, 0.9), 5, None),
        (REQUEST, (PLAN, 0.5), 5, "unsure"),
        (f"Never {REQUEST}", (PLAN, 0.9), 5, "unfamiliar"),
        (REQUEST, (PLAN[:-1], 0.9), 5, "refused"),
        (REQUEST, (PLAN, 0.9), 4, "tools changed"),
        (REQUEST, None, 5, "error"),
    ],
)
def test_the_cascade(build, shop, driver, request_, reply, tools, handover):
    registry, big = Registry(), ScriptedModel(lambda _: PLAN)
    run = build(lambda: reply, lambda small: Cascade(small, big), shop.tools[:tools])
    assert run().turns[0].handover == "no adapter"
    seen = calibrate([(REQUEST, PLAN)] * 2, frozenset(), [(REQUEST, PLAN, 0.8, True)] * 30)
    style = PromptFormat(parameters={tool.name: sorted(tool.takes.fields) for tool in shop.catalog})
    registry.promote(publish(registry, calibration=seen, style=style).version)
    made = run(request_, driver)
    [turn] = [turn for turn in made.turns if turn.accepted]
    assert (turn.handover, made.planned_by) == (handover, "planner" if handover else "adapter")


@pytest.mark.parametrize(
    "rescue", [{"handover": why} for why in ("error", "later turn", "made-up id", "unreadable")]
)
def test_a_canary_gets_no_credit_for_a_rescue(rescue):
    rollout = RolloutState(canary=Canary(version="v0001", share=0.5))
    runs = [Run(status="completed", feedback=[Feedback(score=1)]) for _ in range(100)]
    rescued = [Turn(kind="plan", **rescue)]
    runs = [run.but(turns=rescued) if is_chosen(rollout.canary, run) else run for run in runs]
    assert compare(rollout, runs)[1:] == (0, 1, False)


def test_a_damaged_registry_never_puts_the_bare_model_in_charge(build, shop):
    Registry().storage.create("rollout/00000001.json", b"{")
    assert "is damaged" in build()().error and shop.calls == []


def test_no_request_goes_by_an_old_reading_of_object_storage(monkeypatch):
    registry = Registry(f"memory://{uuid.uuid4()}")
    following = serving.Serving("m", registry, serving.LIVE, Told)
    registry.promote(publish(registry).version)
    read = registry.rollout
    monkeypatch.setattr(registry, "rollout", lambda: time.sleep(0.1) or read())
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(following.version_for, [None] * 4)) == ["v0001"] * 4

import gc
import threading
import time

import pytest

from bdi_adapters import LocalPlanner
from bdi_adapters.backend import Request, Weights
from bdi_adapters.decoding.cursor import Cursor
from bdi_adapters.decoding.engine import Engine
from bdi_adapters.grammar import GrammarState
from bdi_adapters.manifest import Calibration, Manifest
from bdi_adapters.registry import Registry
from bdi_adapters.servers import gguf_export
from bdi_adapters.servers.llama_cpp import Server
from bdi_adapters.servers.slots import Slots
from bdi_adapters.servers.vllm import Replicas
from bdi_plugin.errors import BDIError
from examples.sandbox import Loans
from tests.adapters.test_registry import publish
from tests.adapters.vllm_stand_in import Replica
from tests.conversations.test_decoding import requests as lines
from tests.models import BASE, first
from tests.training.rooms import REQUESTS, WRONG, furnish


@pytest.fixture
def replicas(tiny):
    made = [Replica(tiny), Replica(tiny)]
    yield made
    for replica in made:
        replica.stop()


@pytest.fixture
def gguf_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(gguf_export, "cached_assets_path", lambda _: tmp_path)


def on_vllm(tiny, replicas, **options):
    return LocalPlanner(
        tiny, backend="vllm", options={"urls": [r.url for r in replicas], **options}
    )


def test_vllm_loads_every_replica_and_again_after_a_restart(tiny, replicas):
    registry, planner = Registry(), on_vllm(tiny, replicas)
    assert planner.invoke("Hi").response_metadata["logprobs"][0] == -0.5
    registry.promote(publish(registry, base=tiny).version)
    planner.invoke("Hi"), on_vllm(tiny, replicas).invoke("Hi")
    [name] = replicas[0].adapters
    assert "v0001" in name and name in replicas[1].adapters
    replicas[1].adapters.clear()
    replicas[0].stop()
    assert [planner.invoke("Hi").text for _ in "ab"] == ["pass"] * 2
    assert replicas[1].served[-2:] == [name] * 2


def test_a_frozen_vllm_replica_is_waited_for_once(tiny, replicas):
    asked, free = [], threading.Event()
    replicas[0].completions = lambda **body: (asked.append(body), free.wait(), (500, ""))[-1]
    planner = on_vllm(tiny, replicas, timeout=0.5)
    assert [planner.invoke("Hi").text for _ in range(30)] == ["pass"] * 30
    free.set()
    assert sum(body["max_tokens"] > 1 for body in asked) == 1


def test_vllm_unloads_old_versions(tiny, replicas):
    registry, planner = Registry(), on_vllm(tiny, replicas)
    for _ in range(4):
        registry.promote(publish(registry, base=tiny).version)
        planner.invoke("Hi")
    for _ in range(500):
        if len(replicas[1].adapters) == 2:
            break
        time.sleep(0.01)
    assert [name[:9] for name in replicas[1].adapters] == ["bdi-v0003", "bdi-v0004"]


def test_what_vllm_cannot_load_is_refused(tiny, replicas, caplog):
    registry = Registry()
    registry.promote(publish(registry, base=tiny).version)
    with pytest.raises(BDIError, match="v0001 cannot be served"):
        on_vllm(tiny, replicas, folder="/nowhere").invoke("Hi")
    assert "--enable-lora" in caplog.text
    replicas[0].load_lora_adapter = lambda **_: (500, "LoRA rank 32 is greater than 16")
    with pytest.raises(BDIError, match="v0001 cannot be served"):
        on_vllm(tiny, replicas, folder="/nowhere").invoke("Hi")
    assert "rank 32" in caplog.text
    replicas[0].load_lora_adapter = lambda **_: (503, "Starting")
    assert on_vllm(tiny, replicas).invoke("Hi").response_metadata["adapter"] == "v0001"
    with pytest.raises(BDIError, match="urls"):
        LocalPlanner(tiny, backend="vllm")


def test_vllm_gets_the_grammar_plain_sampling_and_a_cache_for_each_tenant(tiny, replicas):
    backend = Replicas(Weights(tiny), urls=[replica.url for replica in replicas])
    request = next(lines(0))[0]._replace(thread="one")
    for tenant in ("north", "north", "south"):
        backend.complete(request._replace(namespace=tenant)).result()
    first, same, other = max((replica.bodies for replica in replicas), key=len)
    assert first["structured_outputs"] == {"grammar": request.language.lark()}
    assert [first[name] for name in ("top_p", "top_k", "min_p", "repetition_penalty")] == [
        1,
        0,
        0,
        1,
    ]
    assert first["cache_salt"] == same["cache_salt"] != other["cache_salt"]


def test_a_llama_cpp_slot_s_cache_serves_only_the_same_tenant():
    slots, taken = Slots(2), []
    for asking in ("a1", "a2", "a1", "b1", "a2"):
        with slots.taken(*asking) as slot:
            taken.append(slot)
    assert taken == [(0, False), (1, False), (0, True), (1, False), (0, True)]


def test_llama_cpp_samples_only_what_the_grammars_allow(llama_server, tiny, shop, gguf_cache):
    server, engine = Server(Weights(tiny)), Engine(Weights(tiny))
    plan = Request([{"role": "user", "content": "Hi"}], 60, 2.0, GrammarState(shop.catalog))
    asked = [request for seed in range(8) for request, _ in lines(seed, 2.0)]
    starts = set()
    for request in asked + [plan._replace(seed=seed) for seed in range(12)]:
        made, cursor = server.complete(request).result(), Cursor(engine._grammars, request.language)
        for token in made.token_ids:
            cursor.take(token)
        starts.add(made.text.split()[0])
    assert {"flowers", "reserve", "pay", "done", "s1"} <= starts


def test_thresholds_are_measured_again_on_the_back_end_that_serves(
    llama_server, bdi, undecided, home, gguf_cache, caplog
):
    furnish(undecided, home)
    registry = Registry()
    familiar = Manifest(base=undecided, calibration=Calibration(novelty=1))
    registry.publish(registry.fetch(registry.manifest("v0001")), familiar)
    registry.promote("v0002", force=True)
    (served := LocalPlanner(backend="llama.cpp")).invoke("Hi", max_tokens=1)
    assert "bdi calibrate v0002 --backend llama.cpp" in caplog.text
    ran = bdi("calibrate", "live", "--backend=llama.cpp", "--env=tests.training.rooms:Rooms")
    assert ran.code == 0 and "solves 4 of 4" in ran.err
    assert len(served._versions(None).manifest("v0002").calibration.trials) == 4
    assert LocalPlanner()._versions(None).manifest("v0002").calibration.trials == []


@pytest.mark.parametrize("size", ["tiny", pytest.param("real", marks=pytest.mark.slow)])
def test_llama_cpp_writes_the_local_planner_s_plans_and_survives_a_kill(
    llama_server, request, gguf_cache, size
):
    if size == "tiny":
        base, home = map(request.getfixturevalue, ("undecided", "contrary"))
        requests, start = REQUESTS[:6], WRONG
    else:
        base, home = BASE, request.getfixturevalue("trained")
        requests, start = [task.request for task in first(Loans(), "test", 6)], "s1 = find_loan"
    local, served = (LocalPlanner(base, home=home, backend=b) for b in ("local", "llama.cpp"))
    for asked in requests:
        ours, theirs = local.invoke(asked), served.invoke(asked)
        assert ours.text == theirs.text and ours.text.startswith(start)
    for key in ("token_ids", "confidence"):
        assert theirs.response_metadata[key] == pytest.approx(ours.response_metadata[key], abs=0.05)
    served._versions(None).loaded["v0001"].backend.process.kill()
    assert served.invoke(asked).text == ours.text
    process = served._versions(None).loaded["v0001"].backend.process
    del served
    gc.collect()
    assert process.wait(10) is not None

import gc
import time

import pytest

from bdi_adapters import LocalPlanner
from bdi_adapters.registry import Registry
from bdi_adapters.servers import gguf_export
from bdi_plugin.errors import BDIError
from examples.sandbox import Loans
from tests.adapters.test_registry import publish
from tests.adapters.vllm_stand_in import Replica
from tests.models import BASE, first
from tests.training.rooms import REQUESTS, WRONG


@pytest.fixture
def replicas(tiny):
    made = [Replica(tiny), Replica(tiny)]
    yield made
    for replica in made:
        replica.stop()


def on_vllm(tiny, replicas, **options):
    return LocalPlanner(
        tiny, backend="vllm", options={"urls": [r.url for r in replicas], **options}
    )


def test_vllm_loads_every_replica_and_again_after_a_restart(tiny, replicas):
    registry, planner = Registry(), on_vllm(tiny, replicas)
    assert planner.invoke("Hi").response_metadata["logprobs"] == [-0.5]
    registry.promote(publish(registry, base=tiny).version)
    planner.invoke("Hi"), on_vllm(tiny, replicas).invoke("Hi")
    [name] = replicas[0].adapters
    assert "v0001" in name and name in replicas[1].adapters
    replicas[1].adapters.clear()
    replicas[0].stop()
    assert [planner.invoke("Hi").text for _ in "ab"] == ["pass"] * 2
    assert replicas[1].served[-2:] == [name] * 2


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
    replicas[0].load_lora_adapter = lambda **_: (503, "Starting")
    assert on_vllm(tiny, replicas).invoke("Hi").response_metadata["adapter"] == "v0001"
    with pytest.raises(BDIError, match="urls"):
        LocalPlanner(tiny, backend="vllm")


@pytest.mark.parametrize("size", ["tiny", pytest.param("real", marks=pytest.mark.slow)])
def test_llama_cpp_writes_the_local_planner_s_plans_and_survives_a_kill(
    llama_server, request, tmp_path, monkeypatch, size
):
    monkeypatch.setattr(gguf_export, "cached_assets_path", lambda _: tmp_path)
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
    served._serving.loaded["v0001"].backend.process.kill()
    assert served.invoke(asked).text == ours.text
    process = served._serving.loaded["v0001"].backend.process
    del served
    gc.collect()
    assert process.wait(10) is not None

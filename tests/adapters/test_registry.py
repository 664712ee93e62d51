import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bdi_adapters.manifest import FORMAT, Manifest
from bdi_adapters.registry import Registry
from bdi_plugin.errors import BDIError
from tests.shop import PLAN, Agent


@pytest.fixture(params=["folder", "file", "memory"])
def registry(request, tmp_path):
    places = {
        "folder": "shared",
        "file": f"file://{tmp_path}/a",
        "memory": f"memory://{uuid.uuid4()}",
    }
    return Registry(places[request.param])


def publish(registry, content=b"weights", passed=True, **fields):
    folder = Path(uuid.uuid4().hex)
    folder.mkdir()
    (folder / "adapter_config.json").write_text("{}")
    (folder / "adapter_model.safetensors").write_bytes(content)
    gate = {"passed": passed, "summary": ""}
    return registry.publish(folder, Manifest(**{"base": "m", "gate": gate, **fields}))


def test_concurrent_publishers_and_promoters_lose_nothing(registry):
    def one(n):
        mine = Registry(registry.location)
        mine.promote((manifest := publish(mine, b"%d" % n)).version)
        return manifest

    with ThreadPoolExecutor(8) as pool:
        made = list(pool.map(one, range(16)))
    assert sorted(registry.rollout().promoted) == [f"v{n:04}" for n in range(1, 17)]
    for n, manifest in enumerate(made):
        assert (registry.fetch(manifest) / "adapter_model.safetensors").read_bytes() == b"%d" % n


def test_half_a_version_is_not_seen(registry):
    registry.storage.create("v0001/adapter_config.json", b"{}")
    assert publish(registry).version == "v0002"
    assert [manifest.version for manifest in registry.manifests()] == ["v0002"]


def test_promotion_and_rollback(bdi, registry):
    def run(*args):
        return bdi("adapters", *args, "--registry", registry.location, "--json")

    publish(registry), publish(registry, passed=False)
    assert run("promote", "v0001").json["live"] == "v0001"
    assert "did not pass the gate" in run("promote", "v0002").err
    assert run("promote", "v0002", "--force", "--canary=0.1").json["canary"]["share"] == 0.1
    assert [run("rollback").json["live"] for _ in "ab"] == ["v0001", None]


def test_a_corrupt_or_newer_adapter_cannot_be_promoted():
    registry = Registry()
    (registry.fetch(publish(registry)) / "adapter_model.safetensors").write_bytes(b"other")
    publish(registry, format=FORMAT + 1)
    for version, cause in [("v0001", "corrupt"), ("v0002", "upgrade"), ("../x", "no adapter")]:
        with pytest.raises(BDIError, match=cause):
            registry.promote(version)


def test_forgetting_names_the_adapters_that_learned_from_a_run(bdi, shop):
    run, registry = Agent("nodes", "sync", [PLAN], shop.tools)(), Registry()
    publish(registry, runs=[run.id]), publish(registry), publish(registry, parent="v0001")
    assert bdi("forget", run.id, "--json").json == {"forgotten": 1, "adapters": ["v0001", "v0003"]}

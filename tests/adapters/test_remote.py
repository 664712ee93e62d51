"""`bdi serve` and the `remote` back end, over real sockets."""

import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx
import pytest
import uvicorn
from langchain.agents import create_agent

from bdi_adapters import Cascade, LocalPlanner
from bdi_adapters.affinity import in_order
from bdi_adapters.backend import Completion
from bdi_adapters.listening import listen
from bdi_adapters.manifest import Calibration, Recalibration
from bdi_adapters.registry import Registry
from bdi_adapters.remote import client
from bdi_adapters.remote.app import PlannerApp
from bdi_adapters.remote.follower import Follower, Followers
from bdi_adapters.serving import LIVE, Serving
from bdi_plugin import BDIMiddleware, Store
from bdi_plugin.errors import BDIError
from bdi_plugin.testing import ScriptedModel
from tests.adapters.test_registry import publish
from tests.conversations.florist import CAUTIOUS, Florist, learned
from tests.models import publish_random
from tests.servers import free_port
from tests.shop import PLAN, REQUEST, ask

BODY = {"version": "v0001", "prompts": [{"opening": "Hi", "max_tokens": 4}]}


class Server:
    """The server's routes on a back end that writes the shop's plan once `free` is set."""

    def __init__(self, token=None, queue=64, port=0):
        self.requests, self.free = [], threading.Event()
        self.free.set()
        self.follower = Followers(
            Registry(), None, lambda own: Follower(Serving(None, own, LIVE, lambda _: self), Store)
        )
        self.follower.refresh()
        listener, address = listen("127.0.0.1", port)
        app = PlannerApp(self.follower, token, queue).asgi()
        self.url = f"http://{address}"
        self.uvicorn = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        self.thread = threading.Thread(target=self.uvicorn.run, args=([listener],))
        self.thread.start()

    def complete(self, request):
        self.requests.append(request)
        if request.chat and "endless" in request.chat[-1]["content"]:
            self.endless = Future()
            return self.endless
        self.free.wait()
        (future := Future()).set_result(Completion(PLAN, [1, 2], [0.0, 0.0], 1.0, 7, False))
        return future

    def texts(self):
        return {request.chat[-1]["content"] for request in self.requests if request.chat}

    def stop(self):
        self.free.set()
        self.uvicorn.should_exit = True
        self.thread.join()


@pytest.fixture
def start():
    trusted = Calibration(novelty=1, trials=[(0.5, True)] * 30)
    Registry().promote(publish(Registry(), calibration=trusted).version)
    with ExitStack() as stack:

        def started(**options):
            stack.callback((server := Server(**options)).stop)
            return server

        yield started


def remote(*urls, **options):
    return LocalPlanner(backend="remote", options={"urls": urls, **options})


def runner(planner, tools):
    middleware = [BDIMiddleware(Cascade(planner), library=False)]
    graph = create_agent(ScriptedModel(lambda _: "Done."), tools, middleware=middleware)
    return lambda *given, **config: Store().get(ask(graph, *given, **config)["bdi_run_id"])


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_callers_follow_promotions_and_rollbacks(start, shop):
    server, registry = start(), Registry()
    run = runner(remote(server.url), shop.tools)
    assert (run().adapter, run(REQUEST, "async").planned_by) == ("v0001", "adapter")
    assert "refund" in server.requests[0].language.lark()
    registry.promote(publish(registry, calibration=registry.manifest("v0001").calibration).version)
    server.follower.refresh()
    until(lambda: run().adapter == "v0002")
    registry.rollback()
    server.follower.refresh()
    until(lambda: run().adapter == "v0001")
    metrics = httpx.get(f"{server.url}/metrics").text
    assert f'bdi_requests_total{{status="200"}} {len(server.requests)}.0' in metrics
    assert 'bdi_adapter{adapter="v0001",role="live"} 1.0' in metrics


def test_a_corrupt_promotion_is_never_announced(start):
    server, registry = start(), Registry()
    registry.promote((bad := publish(registry)).version)
    (registry.fetch(bad) / "adapter_model.safetensors").write_bytes(b"")
    server.follower.refresh()
    assert httpx.get(f"{server.url}/health").json()["live"] == "v0001"


def test_threads_are_spread_and_each_stays_on_one_server_with_its_tenant(start, shop):
    servers = [start(), start()]
    run = runner(remote(*(server.url for server in servers)), shop.tools)
    for number in [*range(24)] * 2:
        run(f"{REQUEST} {number}", thread_id=number, bdi_namespace="north")
    first, second = (server.texts() for server in servers)
    assert first and second and len(first) + len(second) == 24
    assert {request.namespace for s in servers for request in s.requests} == {"north"}


def test_losing_a_server_moves_only_its_own_threads():
    urls = ["a", "b", "c"]
    for key in map(str, range(200)):
        assert in_order(urls[:2], key) == [url for url in in_order(urls, key) if url != "c"]


def test_a_dead_server_fails_no_run_and_is_used_again_when_it_is_back(start, shop):
    port, other = free_port(), start()
    dead = f"http://127.0.0.1:{port}"
    both, alone = (runner(remote(dead, *more), shop.tools) for more in ([other.url], []))
    assert {both(thread_id=number).planned_by for number in range(6)} == {"adapter"}
    assert (alone().turns[0].handover, alone().answer) == ("error", "Done.")
    start(port=port)
    until(lambda: alone().planned_by == "adapter")


def test_only_one_turn_waits_for_a_slow_server(start, shop):
    server = start()
    run = runner(remote(server.url, timeout=0.5), shop.tools)
    server.free.clear()
    assert [run(f"{REQUEST} {n}").turns[0].handover for n in range(8)] == ["error"] * 8
    assert server.texts() == {f"{REQUEST} 0"}
    server.free.set()
    until(lambda: run().planned_by == "adapter")


def test_a_request_that_is_too_slow_is_cancelled_and_takes_no_server_out_for_long(start, shop):
    servers = [start(), start()]
    run = runner(remote(*(server.url for server in servers), timeout=0.5), shop.tools)
    assert run("An endless request").turns[0].handover == "error"
    [asked] = [server for server in servers if server.requests]
    assert {run(thread_id=number).planned_by for number in range(4)} == {"adapter"}
    until(asked.endless.cancelled)
    until(lambda: run(thread_id=time.time()) and REQUEST in asked.texts())


def test_a_server_that_cannot_load_the_live_adapter_leaves_it_to_the_others(start, shop):
    good, bad = start(), start()
    (serving := bad.follower.by_agent[""].serving).loaded.clear()
    serving.load = lambda _: 1 / 0
    bad.follower.refresh()
    assert httpx.get(f"{bad.url}/health").status_code == 503
    assert httpx.post(f"{bad.url}/v1/complete", json=BODY).status_code == 503
    for number in range(6):
        assert runner(remote(good.url, bad.url), shop.tools)(thread_id=number).adapter == "v0001"


def test_callers_get_new_thresholds(start, shop, monkeypatch):
    monkeypatch.setattr(client, "_MANIFEST_SECONDS", 0)
    run = runner(remote(start().url), shop.tools)
    assert run().planned_by == "adapter"
    doubtful = Recalibration(thresholds=CAUTIOUS, trials=[(1.0, False)] * 30)
    Registry().recalibrate("v0001", "local", doubtful)
    assert run().turns[0].handover == "unsure"


@pytest.mark.parametrize(
    "options",
    [{"urls": None}, {"urls": "http://localhost:80a"}, {"timeout": "5"}, {"token": "s3cret\u00e9"}],
)
def test_a_bad_option_is_refused_at_once(options):
    with pytest.raises(BDIError, match=next(iter(options))) as raised:
        LocalPlanner(backend="remote", options={"urls": "http://localhost:1", **options})
    assert "s3cret" not in str(raised.value)


def test_a_full_queue_refuses(start):
    server = start(queue=2)
    server.free.clear()
    with ThreadPoolExecutor() as pool:
        held = [pool.submit(httpx.post, f"{server.url}/v1/complete", json=BODY) for _ in "ab"]
        until(lambda: len(server.requests) == 2)
        refused = httpx.post(f"{server.url}/v1/complete", json=BODY)
        server.free.set()
    assert [one.result().status_code for one in held] == [200, 200]
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")


def test_a_token_guards_all_but_the_health_check(start, monkeypatch):
    url = start(token="secret").url
    paths = ["health", "metrics", "v1/rollout", "v1/adapters/v0001"]
    assert [httpx.get(f"{url}/{path}").status_code for path in paths] == [200, 401, 401, 401]
    with pytest.raises(BDIError, match="token is missing or wrong"):
        remote(url, token="other").invoke("Hi")
    monkeypatch.setenv("BDI_SERVE_TOKEN", "secret\n")
    assert remote(url).invoke("Hi \ud800").text == PLAN


@pytest.mark.parametrize(
    ("given", "status", "cause"),
    [
        ({"content": b"{"}, 400, "not JSON"),
        ({"json": {**BODY, "prompts": [{"max_tokens": 0}]}}, 400, "max_tokens"),
        ({"json": {**BODY, "version": "../v0001"}}, 400, "../v0001"),
        ({"content": b" " * 5_000_000}, 413, "larger than"),
        ({"json": BODY, "headers": {"Origin": "http://shop.example"}}, 403, "--token"),
        ({"json": BODY, "headers": {"Host": "shop.example"}}, 403, "--token"),
    ],
)
def test_a_bad_request_is_told_why(start, given, status, cause):
    response = httpx.post(f"{start().url}/v1/complete", **given)
    assert response.status_code == status and cause in response.text


def test_beyond_loopback_a_token_is_needed(bdi):
    ran = bdi("serve", "--host", "0.0.0.0", "--port", 0)
    assert ran.code == 2 and "--token" in ran.err


def test_a_caller_imports_no_torch(start):
    program = (
        "import sys; from bdi_adapters import LocalPlanner; "
        f"LocalPlanner(backend='remote', options={{'urls': ['{start().url}']}}).invoke('Hi'); "
        "assert not {'torch', 'transformers', 'llguidance'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@contextmanager
def serving():
    command = [sys.executable, "-m", "bdi_plugin", "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.kill()


def test_the_command_plans_as_the_local_back_end_does_and_drains(tiny):
    made = publish_random(Registry(), tiny, transcript=learned(), thresholds=CAUTIOUS)
    Registry().promote(made)
    with serving() as (process, url), ThreadPoolExecutor() as pool:
        for request in ("A red rose for Ada, please.", "Yes."):
            ours, theirs = (
                one.invoke(request).response_metadata for one in (LocalPlanner(), remote(url))
            )
            assert ours["token_ids"] == theirs["token_ids"] != []
            assert ours["confidence"] == pytest.approx(theirs["confidence"], rel=1e-3)

        run = runner(remote(url, timeout=600), Florist().tools)
        assert run().turns[0].handover != "error"
        process.send_signal(signal.SIGSTOP)
        assert run().turns[0].handover == "error"
        process.send_signal(signal.SIGCONT)

        long = {"opening": "Hi", "max_tokens": 300, "grammar": "start: /[0-9]{400}/"}
        body = {"version": made, "prompts": [long]}
        asked = pool.submit(httpx.post, f"{url}/v1/complete", json=body, timeout=60)
        until(lambda: "bdi_pending 1.0" in httpx.get(f"{url}/metrics").text or asked.done())
        process.terminate()
        assert len(asked.result().json()[0]["token_ids"]) == 300 and process.wait(30) == 0


def test_an_agent_that_appears_later_is_served_its_own_adapters(start, shop):
    server, registry = start(), Registry(agent="a")
    run = runner(
        LocalPlanner(agent="a", backend="remote", options={"urls": server.url}), shop.tools
    )
    assert run().turns[0].handover == "no adapter"
    for _ in range(2):
        made = publish(registry, calibration=Registry().manifest("v0001").calibration)
    registry.promote(made.version)
    server.follower.refresh()
    until(lambda: run().adapter == "v0002")
    health = httpx.get(f"{server.url}/health").json()
    assert (health["live"], health["agents"]) == ("v0001", {"a": "v0002"})
    assert (
        httpx.post(f"{server.url}/v1/complete", json={**BODY, "agent": "../a"}).status_code == 404
    )

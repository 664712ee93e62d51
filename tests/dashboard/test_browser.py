"""The pages, in Chromium."""

import tempfile
from pathlib import Path

import pytest
from playwright.sync_api import expect

from bdi_adapters.manifest import Manifest
from bdi_adapters.registry import Registry
from bdi_plugin import Plan, Store
from bdi_plugin.store.curves import Curves, Progress
from tests.shop import PLAN, Agent

MARKUP = '"></textarea></title><img src=x onerror=alert(1)><b id="theirs">{{ 7 * 7 }}'


@pytest.fixture
def play(shop):
    return lambda *plans, said="Refund ana@acme.com", **more: Agent(
        "nodes", "sync", list(plans), shop.tools
    )(said, **more)


def publish(passed, parent=None):
    rate = {"success": 0.5, "low": 0.3, "high": 0.7}
    gate = {"passed": passed, "summary": "said so", "candidate": rate, "incumbent": rate}
    with tempfile.TemporaryDirectory() as folder:
        for name in ("adapter_config.json", "adapter_model.safetensors"):
            Path(folder, name).touch()
        Registry().publish(Path(folder), Manifest(base="small", gate=gate, parent=parent))


def test_empty_pages_say_what_to_do_in_light_and_dark(page, minilm):
    for path in ("/", "/runs", "/review", "/library", "/training", "/adapters"):
        page.goto(path)
        expect(page.locator(".empty :is(pre, code)").first).to_be_visible()
    colours = []
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.append(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert colours == ["rgb(246, 247, 249)", "rgb(15, 17, 22)"]


def test_the_overview_sums_the_runs(page, play):
    Store().feedback(play(PLAN).id, 1)
    Store().feedback(play("s1 = nope()", PLAN).id, 0)
    page.goto("/")
    headlines = page.locator(".chart strong").all_inner_texts()
    # A plain agent takes 4 calls for each. These took 2 and 3.
    assert (headlines[0], headlines[3:6], headlines[7:]) == ("3", ["1", "0", "50%"], ["0%", "2"])
    expect(page.get_by_role("row").last).to_contain_text("unknown_tool")


def test_a_run_is_found_and_shows_its_steps_and_its_repair(page, play, shop):
    play("pass", said="Hello")
    shop.broken["latest_order"] = [RuntimeError("down")]
    play(PLAN.replace("refund", "REFUND"), PLAN)
    shop.broken["latest_order"] = [RuntimeError("down")] * 2
    play(PLAN.replace("refund", "REFUND"), PLAN, said="Pay ana@acme.com")
    page.goto("/runs")
    page.keyboard.press("/")
    page.keyboard.type("pay ANA\n")
    expect(page.get_by_role("row")).to_have_count(2)
    page.get_by_role("link", name="Pay ana@acme.com").click()
    expect(page.locator(".step .state").first).to_have_text("ok")
    expect(page.locator(".step.bad .tool").first).to_have_text("latest_order")
    expect(page.locator(".timeline")).to_contain_text("model: plan")
    expect(page.locator(".pair section").first).to_contain_text("REFUND(")
    expect(page.locator(".pair pre").last).to_contain_text("refund(")


def test_review_from_the_keyboard(page, play):
    doubtful, wrong, right = play("s1 = nope()", PLAN), play(PLAN), play(PLAN)
    page.goto("/review")
    expect(page.locator("#review")).to_contain_text("its first plan was refused")
    page.keyboard.press("e")
    page.locator("textarea").fill("s1 = stok()")
    expect(page.locator("#verdict")).to_contain_text("did you mean `stock`")
    with page.expect_navigation():
        page.keyboard.press("Control+Enter")
    expect(page.locator("textarea")).to_have_value("s1 = stok()")
    page.locator("textarea").fill(fixed := 's1 = stock(sku="MUG-1")')
    expect(page.locator("#verdict")).to_contain_text("This plan is valid")
    for keys in (["Control+Enter"], ["r"], [*"crw", "Enter", "Escape", "w"]):
        with page.expect_navigation():
            for key in keys:
                page.keyboard.press(key)
    expect(page.locator(".empty")).to_contain_text("Nothing is waiting")
    doubtful, wrong, right = (Store().get(run.id) for run in (doubtful, wrong, right))
    assert (doubtful.correction, right.score, wrong.score) == (Plan.parse(fixed), 1, 0)
    assert wrong.feedback[0].comment == "rw"


def test_users_text_is_shown_as_text(page, play, minilm):
    plan = f"s1 = email(to={MARKUP!r})"
    run = play(f"{MARKUP}(", plan, said=MARKUP, bdi_namespace=MARKUP, thread_id=MARKUP)
    Store().feedback(run.id, 1, MARKUP, plan)
    own = (f"/runs/{run.id}", f"/threads/{run.id}", f"/review?run={run.id}")
    for path in ("/runs", *own, f"/runs/{MARKUP}", "/"):
        page.goto(path)
        assert page.locator("#theirs, main img").count() == 0
        assert path == "/" or '<b id="theirs">{{ 7 * 7 }}' in page.locator("main").inner_text()
    page.goto("/library")
    page.get_by_label("Tenant").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text("Commonest plans")
    assert page.locator("#theirs, main img").count() == 0


def test_curves_are_live(page):
    page.goto("/training")
    for step, reward in enumerate((0.25, 0.75), 1):
        Curves(Store()).add("t", "ttrl", step, {"reward": reward, "kl": float("nan")})
    expect(page.locator(".chart strong")).to_have_text(["0.75"])
    expect(page.locator(".list")).to_contain_text("running")
    Curves(Store()).report("t", progress := Progress("Training", 0.4, 90))
    expect(page.locator("#progress")).to_contain_text("Training: 40%, 90.0 s left")
    Curves(Store()).report("t", progress._replace(error="the disk is full"))
    expect(page.locator("#progress")).to_contain_text("failed the disk is full")


def test_promote_canary_and_roll_back(page):
    for passed, parent in [(True, None), (True, "v0001"), (False, "v0002")]:
        publish(passed, parent)
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto("/adapters")
    expect(page.locator("#v0003")).to_contain_text("small → v0001 → v0002 → v0003")

    def press(name, within="main"):
        with page.expect_navigation():
            page.locator(within).get_by_role("button", name=name).click()
        rollout = Registry().rollout()
        return rollout.live, rollout.canary and (rollout.canary.version, rollout.canary.share)

    assert press("Promote", "#v0001") == ("v0001", None)
    assert press("Start a canary", "#v0002") == ("v0001", ("v0002", 0.1))
    assert press("Withdraw the canary") == ("v0001", None)
    assert press("Promote anyway") == ("v0003", None)
    assert press("Roll back") == ("v0001", None)
    Registry().promote("v0002")
    assert press("Roll back") == ("v0002", None)
    expect(page.locator("main")).to_contain_text("has changed since this page was shown")

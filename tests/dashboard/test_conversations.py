"""Conversations, review and the choice of agent, tenant and period, in Chromium."""

import time
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

from bdi_adapters.decisions import Decision, Journal
from bdi_adapters.registry import Registry
from bdi_plugin import Run, Store
from bdi_plugin.extend import Call, Feedback, PlanShape
from bdi_plugin.records.run import Turn
from tests.conversations.florist import write_logs


def imported(bdi, conversations):
    write_logs("logs.jsonl", range(conversations))
    bdi("import", "logs.jsonl", "--tools", "tools.json")
    return list(Store().runs())


def test_an_imported_conversation_reads_from_top_to_bottom(page, bdi):
    first, *_ = imported(bdi, 2)
    page.goto("/runs")
    page.get_by_label("Search").fill(f"RESERVE {first.steps[2].args['bouquet_id']}")
    page.keyboard.press("Enter")
    expect(page.get_by_role("row")).to_have_count(2)
    page.get_by_role("link", name="Conversation").click()
    expect(page.locator(".request span")).to_have_text([first.request, "Yes.", "Thank you."])
    expect(page.locator(".call > b")).to_have_text(["host"] * 4)
    page.get_by_role("link", name="Turn 2").click()
    page.get_by_role("link", name="Next turn").click()
    expect(page.locator("main")).to_contain_text("turn 3 of 3")


def test_a_turn_shows_who_called_what_failed_and_why_the_adapter_stopped(page):
    stage = Turn(kind="stage", accepted=True, step_confidences=[0.9], handover="unsure")
    steps = [
        Call(tool="find", step="s1", status="ok", result="x" * 500 + "the end"),
        Call(tool="pay", status="error", error="declined"),
    ]
    Store()._write([run := Run(request="Pay", turns=[stage], steps=steps, status="completed")])
    page.goto(f"/threads/{run.id}")
    expect(page.locator(".said > b")).to_have_text(["user", "adapter", "handed over", "host"])
    expect(page.locator(".handover")).to_contain_text("not confident enough")
    expect(page.locator(".failed")).to_contain_text("declined")
    expect(page.get_by_text("the end")).to_be_hidden()
    page.locator("summary").click()
    expect(page.get_by_text("the end")).to_be_visible()


def test_a_burst_of_keys_scores_the_run_on_screen_once(page, bdi):
    first, second, _ = imported(bdi, 1)
    page.goto(f"/review?run={second.id}")
    expect(page.locator(".earlier")).to_contain_text(first.request)
    expect(page.locator(".earlier")).to_contain_text("search_flowers")
    form = page.evaluate("Object.fromEntries(new FormData(document.querySelector('#review')))")
    burst = "for (const key of 'rwjrw') document.body.dispatchEvent(new KeyboardEvent('keydown', {key, bubbles: true}))"  # noqa: E501
    with page.expect_navigation():
        page.evaluate(burst)
    assert page.request.post("/review", form={**form, "verdict": "wrong"}).ok
    assert [[one.score for one in run.feedback] for run in Store().runs()] == [[], [1], []]


def test_undo_brings_back_each_run_and_its_earlier_score(page, bdi):
    first, _, third = imported(bdi, 1)
    Store().feedback(first.id, 0.3)
    page.goto(f"/review?run={first.id}")

    def press(key):
        with page.expect_navigation():
            page.keyboard.press(key)
        return [run.score for run in Store().runs()]

    assert (press("r"), press("w")) == ([1, None, None], [1, None, 0])
    for scores, run in (([1, None, None], third), ([0.3, None, None], first)):
        assert press("u") == scores
        expect(page.locator(".judged .request")).to_contain_text(run.request)
    assert len(list(Store().runs(scored=False))) == 2


def test_the_chosen_agent_tenant_and_period_hold_everywhere(page, minilm):
    turns = [Turn(kind="host", model="gpt-4o", input_tokens=400_000, output_tokens=50_000)]
    steps = [Call(tool="pay", status="ok"), Call(tool="pay", status="vetoed")]
    shared = {"status": "completed", "turns": turns, "steps": steps, "shape": PlanShape(depth=2)}
    ours = Run(agent="a", namespace="north", request="ours", **shared)
    others = [{"agent": ""}, {"namespace": "south"}, {"created": time.time() - 90_000}]
    Store()._write(
        [
            ours,
            ours.but(id="scored", feedback=[Feedback(score=0)]),
            *(ours.but(id=str(n), request="theirs", **one) for n, one in enumerate(others)),
        ]
    )
    Journal(Registry(agent="a")).append(Decision(action="promote", reason="it passed"), None)
    page.goto("/")
    expect(page.locator("#autopilot")).to_have_count(0)
    for name, value in (("Agent", "a"), ("Period", "day")):
        with page.expect_navigation():
            page.get_by_label(name, exact=True).select_option(value)
    with page.expect_navigation():
        page.get_by_label("Tenant").fill("north")
        page.keyboard.press("Enter")
    headlines = page.locator(".chart strong").all_inner_texts()
    # Four calls are saved, each of 0.4M cached tokens at $1.25 and 0.05M of output at $10.
    assert (headlines[:2], headlines[3:5], headlines[-1]) == (["4", "$4.00"], ["1", "2"], "2")
    expect(page.locator("#autopilot")).to_contain_text("it passed")
    scope = {"agent": ["a"], "namespace": ["north"], "period": ["day"]}
    for name in ("Runs", "Conversation", "Turn 1", "Review", "Library", "Training", "Adapters"):
        with page.expect_navigation():
            page.get_by_role("link", name=name, exact=True).first.click()
        assert "theirs" not in page.locator("main").inner_text()
        for address in page.locator("a[href^='/']").evaluate_all("all => all.map(a => a.href)"):
            assert scope.items() <= parse_qs(urlsplit(address).query).items(), address

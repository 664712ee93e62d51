import json
import random
import sqlite3
from contextlib import closing

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langgraph.checkpoint.sqlite import SqliteSaver

from bdi_plugin.testing import ScriptedModel, calls
from tests.logs.samples import CHAT, TOOLS, model_calls
from tests.store.logs import CALLS, DONE, PLAN, REQUEST, USER, openai, responses

AGAIN = [{"role": "user", "content": "Again"}, *openai("c3", "water", {"bed": "B-17"}, "ok"), DONE]
OTHER = [{"role": "user", "content": "Thanks"}, {"role": "assistant", "content": "Welcome."}]
FIRST, SECOND = (REQUEST, PLAN, "Done."), ("Again", "s1 = water(bed=seen.find.bed)", "Done.")


def gateway(messages):
    return [
        {"request": q, "response": r, "timestamp": 1e9 + len(q["messages"])}
        for q, r in model_calls(messages)
    ]


def traced(messages, name=""):
    """One trace for each model call, as a wrapped client with no parent span writes them."""
    return [
        {"id": f"{name}{at}", "run_type": "llm", "start_time": 1e9 + at, "inputs": q, "outputs": r}
        for at, (q, r) in enumerate(model_calls(messages))
    ]


@pytest.mark.parametrize("logged", [gateway, traced])
@pytest.mark.parametrize("seed", range(3))
def test_records_of_a_growing_conversation_are_one_thread_in_any_order(load, logged, seed):
    records = logged([*CHAT, *AGAIN])
    random.Random(seed).shuffle(records)
    imported = load(records[:2], records[2:])
    assert imported.story == [FIRST, SECOND]
    assert len({run.thread for run in imported.runs} - {None}) == 1
    assert [run.tokens for run in imported.runs] == [24, 16]
    assert all(1e9 <= run.created < 1e9 + 10 for run in imported.runs)
    assert (imported.summary.known, load(records).summary.imported) == (0, 0)


@pytest.mark.parametrize("kind", ["gateway", "traces"])
def test_conversations_that_open_alike_stay_apart(load, kind):
    one, other = [*CHAT, *AGAIN], [*CHAT, *OTHER]
    records = (
        gateway(one) + gateway(other) if kind == "gateway" else traced(one) + traced(other, "b")
    )
    threads = {}
    for run in load(records).runs:
        threads.setdefault(run.thread, []).append(run.request)
    assert sorted(threads.values()) == [[REQUEST, "Again"], [REQUEST, "Thanks"]]


def test_a_system_prompt_that_changes_does_not_split_a_turn(load):
    records = gateway(CHAT)
    for at, record in enumerate(records):
        record["request"]["system"] = f"The time is 10:0{at}."
    assert load(records).story == [FIRST]


def test_requests_that_name_the_previous_response_are_joined(load):
    items = [USER, *(item for call in CALLS for item in list(responses(*call))[1:]), DONE]
    records = [
        {
            "request": {"input": [items[at]], "previous_response_id": f"r{at - 2}" if at else None},
            "response": {"id": f"r{at}", "output": [items[at + 1]]},
        }
        for at in (4, 0, 2)
    ]
    assert load(records).story == [FIRST]


def test_a_trace_gives_every_turn_that_happened_in_it_and_no_other(load):
    spans = [{**span, "trace_id": "t"} for span in traced([*OTHER, *CHAT, *AGAIN])[1:]]
    imported = load(spans)
    assert imported.story == [FIRST, SECOND]
    assert imported.summary.skipped == {"turn that a trace has only as history": 1}


def test_the_plugin_s_own_tool_is_left_out(load):
    submitted = openai("p", "submit_plan", {"plan": PLAN}, "The plan was accepted.")
    tools = [*TOOLS, {"name": "submit_plan", "parameters": {}}]
    [run] = load([{"messages": [USER, *submitted, *CHAT[1:]], "tools": tools}]).runs
    assert [call.tool for call in run.steps] == [t["name"] for t in run.tools] == ["find", "water"]
    assert run.id == load([CHAT]).runs[-1].id


@pytest.mark.parametrize(
    "summary",
    [
        {
            "type": "human",
            "content": "So far…",
            "additional_kwargs": {"lc_source": "summarization"},
        },
        {"role": "user", "content": "Here is a summary of the conversation to date:\n\nRoses."},
    ],
)
def test_a_summary_is_no_request(load, summary):
    imported = load([[summary, *CHAT[3:], *OTHER]])
    assert [run.request for run in imported.runs] == ["Thanks"]
    assert imported.summary.skipped == {"turn whose request a summary replaced": 1}


@pytest.mark.parametrize(
    ("asked", "said"), [("redacted-by-litellm",) * 2, ("Hi", "__REDACTED__"), (None, None)]
)
def test_withheld_content_is_no_run(load, asked, said):
    imported = load([[{**USER, "content": asked}, {**DONE, "content": said}]])
    assert not imported.runs and "withheld" in imported.causes[0][1]


def test_what_is_left_out_is_counted_by_name(load):
    seen = {"role": "user", "content": [{"type": "text", "text": REQUEST}, {"type": "hologram"}]}
    lost = {"role": "tool", "tool_call_id": "gone", "content": [{"type": "image"}]}
    messages = [DONE, seen, {"role": "critic", "content": "Hm"}, *CHAT[1:], lost, OTHER[0]]
    imported = load([{"messages": messages, "tools": [{"type": "web_search"}], "reward": 0}])
    assert imported.story == [FIRST]
    assert imported.summary.skipped == {
        "message before the first request": 1,
        "part of type hologram": 1,
        "part of type image": 1,
        "message with the role critic": 1,
        "result that answers no call": 1,
        "request with no reply": 1,
        "tool web_search, which has no valid schema": 1,
        "reward field, which --score-field reward would read": 1,
    }


def test_fields_say_where_the_messages_score_and_thread_are(load):
    records = [
        {"draft": OTHER, "log": [{"turns": json.dumps(CHAT)}], "about": {"ok": ok, "case": case}}
        for case, ok in enumerate([True, "0.25", None, 5])
    ]
    imported = load([*records, {}], messages="log[0].turns", score="about.ok", thread="about.case")
    assert {run.thread: run.score for run in imported.runs} == {"0": 1, "1": 0.25, "2": None}
    assert imported.story == [FIRST] * 3
    assert imported.causes == [
        (4, "about.ok is 5, but a score is from 0 to 1"),
        (5, "the record has no list of messages at log[0].turns"),
    ]
    assert load(records[:3], messages="log.0.turns", thread="about.case").summary.imported == 0


def test_two_lists_of_messages_are_not_guessed_between(load):
    [(_, cause)] = load([{"chosen": CHAT, "rejected": OTHER}]).causes
    assert cause == "chosen and rejected each hold messages; choose with --messages"


def find(plant: str) -> dict:
    """Find a plant."""
    return {"bed": "B-17"}


def water(bed: str) -> str:
    """Water a bed."""
    return "ok"


@pytest.mark.parametrize("kind", ["plain", "summarized", "deep"])
def test_a_checkpoint_file_gives_its_threads_whole(load, kind):
    model = ScriptedModel([*(calls(call[1:3]) for call in CALLS), "Done.", "Welcome."])
    shorter = SummarizationMiddleware(
        ScriptedModel(lambda _: "Roses."), trigger=("messages", 5), keep=("messages", 2)
    )
    with SqliteSaver.from_conn_string("saved.db") as saver:
        make = create_deep_agent if kind == "deep" else create_agent
        middleware = [shorter] if kind == "summarized" else []
        agent = make(model, [find, water], middleware=middleware, checkpointer=saver)
        for request in (REQUEST, "Thanks"):
            agent.invoke({"messages": [("user", request)]}, {"configurable": {"thread_id": "t"}})
    with closing(sqlite3.connect("saved.db")) as database, database:
        columns = "thread_id, checkpoint_id, type, checkpoint"
        database.execute(f"INSERT INTO checkpoints ({columns}) VALUES ('u', '1', 'pickle', x'00')")
    imported = load("saved.db")
    assert imported.story == [FIRST, ("Thanks", "pass", "Welcome.")]
    assert {run.thread for run in imported.runs} == {"t"}
    assert "saved as pickle" in imported.causes[0][1]

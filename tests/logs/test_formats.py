import copy
import csv
import json
import random
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bdi_plugin.logs.fields import at_path
from bdi_plugin.logs.messages.reader import read_messages
from bdi_plugin.logs.python_repr import decoded
from tests.logs import samples
from tests.logs.samples import CHAT, SAMPLES, TOOLS, WITH_TOOLS
from tests.store.logs import CALLS, DONE, PLAN, REQUEST, USER, chat, openai

STORY = [(REQUEST, PLAN, "Done.")]
DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-9, 9) | st.text("a '\"\\\né=<"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("k'"), inner, max_size=3),
    max_leaves=6,
)
ARGUMENTS = st.dictionaries(st.text("abc", min_size=1), DATA, min_size=1, max_size=3)


@pytest.mark.parametrize("name", SAMPLES)
def test_each_format_gives_the_same_run(load, name):
    imported = load(SAMPLES[name])
    assert (imported.story, imported.causes) == (STORY, [])
    [run] = imported.runs
    assert [(c.tool, c.args, c.result) for c in run.steps if c.succeeded] == [c[1:] for c in CALLS]
    offered = [list(tool["parameters"]["properties"]) for tool in run.tools]
    assert offered == ([["plant"], ["bed"]] if name in WITH_TOOLS else [])


@pytest.mark.parametrize("wrapped", [lambda record: record, lambda record: [record]])
def test_every_record_of_a_page_is_read(load, wrapped):
    page = {name: wrapped({"messages": [{**USER, "content": name}, DONE]}) for name in "ab"}
    assert [run.request for run in load([page]).runs] == ["a", "b"]


def test_damage_to_any_format_costs_only_its_record(load):
    rng, records = random.Random(0), []
    for _ in range(600):
        records.append(place := copy.deepcopy(rng.choice(rng.choice(list(SAMPLES.values())))))
        while isinstance(place, dict | list) and place:
            key = rng.choice(list(place) if isinstance(place, dict) else range(len(place)))
            if rng.random() < 0.3:
                place[key] = rng.choice([None, 7, "x", [], {}, [[]], True, 1e400])
            place = place[key]
    last = {"messages": [{**USER, "content": "Last"}, DONE]}
    assert "Last" in [run.request for run in load([*records, last]).runs]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("encode", [json.dumps, str])
def test_csv_cells_hold_the_same_records(load, delimiter, encode):
    with Path("log.csv").open("w", newline="", encoding="utf-8-sig") as file:
        rows = [["ID", " Messages", "tools"], ["007", encode(CHAT), encode(TOOLS)], [], "abcd"]
        csv.writer(file, delimiter=delimiter).writerows(rows)
    imported = load("log.csv")
    assert (imported.story, imported.runs[0].thread) == (STORY, "007")
    assert imported.causes == [(4, "the row has 4 cells, but the header has 3")]


def test_a_table_of_messages_is_grouped_by_conversation(load):
    rows = "conversation_id,role,content\na,user,[1]\nb,user,Bye\na,assistant,Hi\nb,assistant,42"
    Path("log.csv").write_text(rows)
    found = {run.thread: (run.request, run.answer) for run in load("log.csv").runs}
    assert found == {"a": ("[1]", "Hi"), "b": ("Bye", "42")}


def test_the_nulls_that_arrow_adds_are_not_arguments(load):
    import pyarrow as pa
    from pyarrow import parquet

    row = {"messages": chat(lambda *call: openai(*call, encode=dict)), "tools": TOOLS}
    parquet.write_table(pa.Table.from_pylist([row]), "no suffix")
    [run] = load("no suffix").runs
    assert [call.args for call in run.steps] == [call[2] for call in CALLS]
    assert [list(tool["parameters"]["properties"]) for tool in run.tools] == [["plant"], ["bed"]]


@pytest.mark.parametrize(
    "observation", ['["a", {"b": 1}]', 'a\n</tool_response>\n<tool_response>\n{"b": 1}']
)
def test_one_observation_answers_parallel_calls(load, observation):
    asked = {"from": "function_call", "value": json.dumps([{"name": "f"}, {"name": "g"}])}
    [run] = load([[USER, asked, {"from": "observation", "value": observation}, DONE]]).runs
    assert [(call.tool, call.result) for call in run.steps] == [("f", "a"), ("g", {"b": 1})]


@pytest.mark.parametrize(
    "part",
    [
        {"type": "tool_result", "content": "Error: dry"},
        {"type": "tool_result", "content": "{'error': 'dry'}"},
        {"type": "tool-result", "output": {"type": "error-text", "value": "dry"}},
        {"type": "tool-result", "result": "dry", "isError": True},
        {"part_kind": "tool-return", "content": "dry", "outcome": "failed"},
        {"functionResponse": {"name": "water", "response": {"error": "dry"}}},
        {"toolResult": {"toolUseId": "c", "status": "error", "content": [{"text": "dry"}]}},
    ],
)
def test_an_error_result_is_a_failure(load, part):
    asked, _ = openai("c", "water", {"bed": "A-1"}, "")
    [run] = load([[USER, asked, {"role": "tool", "content": [part]}, *CHAT[1:]]]).runs
    assert (run.steps[0].status, run.plan.to_text()) == ("error", PLAN)
    assert "dry" in run.steps[0].error


def test_a_span_s_error_is_its_call_s(load):
    spans = samples.spans(samples.langfuse)
    spans[4] |= {"level": "ERROR", "statusMessage": "No pressure"}
    [run] = load(spans).runs
    assert (run.status, run.steps[1].error) == ("failed", "No pressure")


@given(ARGUMENTS, DATA, st.sampled_from([samples.vercel, samples.sharegpt, samples.printed]))
def test_any_arguments_and_result_survive_a_layout(args, result, layout):
    asked, answered = read_messages(list(layout("c", "f", args, {"r": result})))
    assert (asked.calls[0].args, answered.results[0].value) == (args, {"r": result})


@given(st.text("{}[]()'\",:=aA1 -\\", max_size=12))
def test_text_is_decoded_to_data_or_left_as_it_is(text):
    value = decoded(text)
    assert value == text or json.loads(json.dumps(value)) == value != str(value)


def test_objects_that_python_printed_are_data():
    @dataclass
    class Bed:
        __qualname__ = "Bed"
        code: str

    model = pydantic.create_model("Model", code=str, size=tuple)(code="B x=1", size=(1, -2))
    assert decoded(str(model)) == {"code": "B x=1", "size": [1, -2]}
    assert decoded(str([Bed("B"), Decimal("1.50"), date(2026, 1, 2)])) == [
        {"code": "B"},
        "1.50",
        "datetime.date(2026, 1, 2)",
    ]
    for prose in ("[done]", "(555) 123", "count=3", "[...]", "{1, 2}", "[1] and [2]"):
        assert decoded(prose) == prose


def test_a_path_passes_through_lists_json_text_and_dotted_keys():
    record = {"a.b": json.dumps({"c": [1, {"d": 2}]}), "a": {"x": 3}}
    assert [at_path(record, p) for p in ("a.b.c.-1.d", "a.x", "a.b.c.2", "z")] == [2, 3, None, None]

import copy
import gzip
import json
import random
import shutil
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from bdi_adapters.registry import Registry
from bdi_plugin import Library, Store
from bdi_plugin.files import read_text
from bdi_plugin.runtime.user_request import read_request
from tests import shop as shop_
from tests.conftest import ROOT
from tests.store.logs import FORMATS, PLAN, REQUEST, jsonl

CLEAN = jsonl(FORMATS["openai"])


def stored():
    return [(run.request, run.plan.to_text(), run.answer) for run in Store().runs()]


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_is_detected_and_imported_once(bdi, name):
    Path("log").write_text(jsonl(FORMATS[name]), "utf-8")
    assert bdi("import", "log").code == 0
    assert bdi("import", "log", "--json").json["already_there"] == 1
    assert stored() == [(REQUEST, PLAN, "Done.")]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        f"\r\n{CLEAN.strip()}\r\n\r\n".encode(),
        gzip.compress(CLEAN.encode()),
        json.dumps(FORMATS["openai"], indent=2).encode(),
        json.dumps(FORMATS["openai"][0], indent=2).encode(),
    ],
    ids=range(7),
)
def test_ordinary_variations_read_the_same(bdi, saved):
    Path("log").write_bytes(saved)
    assert bdi("import", "log").code == 0
    assert stored() == [(REQUEST, PLAN, "Done.")]


def test_parquet(bdi):
    import pyarrow as pa
    from pyarrow import parquet

    rows = [
        {**r, **{k: json.dumps(r[k]) for k in ("inputs", "outputs")}} for r in FORMATS["langsmith"]
    ]
    parquet.write_table(pa.Table.from_pylist(rows), "runs.parquet")
    assert bdi("import", "runs.parquet").code == 0
    assert stored() == [(REQUEST, PLAN, "Done.")]


def test_bad_lines_are_reported_and_the_rest_is_kept(bdi):
    Path("log").write_text(f'{CLEAN[:50]}\n{CLEAN}{{"a": 1}}\n{{"messages": [7]}}\n', "utf-8")
    ran = bdi("import", "log", "--json")
    assert (ran.code, ran.json["imported"]) == (1, 1)
    assert [bad["line"] for bad in ran.json["bad_lines"]] == [1, 3, 4]
    assert "line 3: no known log format has the keys a" in ran.err


def test_damaged_records_never_stop_an_import(bdi):
    rng, records = random.Random(0), []
    for _ in range(1500):
        records.append(place := copy.deepcopy(rng.choice(rng.choice(list(FORMATS.values())))))
        while isinstance(place, dict | list) and place:
            key = rng.choice(list(place) if isinstance(place, dict) else range(len(place)))
            if rng.random() < 0.3:
                place[key] = rng.choice([None, 7, "x", [], {}, [[]], True, 1e400])
            place = place[key]
    Path("log").write_text(jsonl([*records, *FORMATS["openai"]]), "utf-8")
    assert bdi("import", "log").code == 1
    assert (REQUEST, PLAN, "Done.") in stored()


def test_an_export_is_lossless(bdi, shop, location):
    agent = shop_.Agent("nodes", "sync", ["nope()", shop_.PLAN], shop.tools)
    Store().feedback(agent(bdi_namespace="a").id, 0.5, "Hm", 's1 = stock(sku="é")')
    target = "elsewhere" if "://" not in location else location
    assert (
        bdi("export", "runs.jsonl").code == bdi("import", "runs.jsonl", "--store", target).code == 0
    )
    assert list(Store(target).runs()) == list(Store().runs())


def test_the_chat_export_is_what_trl_loads(bdi, shop):
    from datasets import Dataset
    from trl import is_conversational

    agent = shop_.Agent("nodes", "sync", lambda _: shop_.PLAN, shop.tools)
    for score in (1, 0):
        Store().feedback(agent().id, score)
    bdi("export", "chat.jsonl", "--format", "chat")
    [row] = Dataset.from_json("chat.jsonl", cache_dir="cache")
    assert is_conversational(row)
    assert [m["content"] for m in row["messages"][1:]] == [shop_.REQUEST, shop_.PLAN]


def test_a_store_of_format_1_opens_whole(bdi, home, minilm):
    fixture = ROOT / "tests/fixtures/format-1"
    shutil.copytree(fixture / "home", home)
    expected = [
        json.loads(line)["run"] for line in (fixture / "runs.jsonl").read_text().splitlines()
    ]
    for run, fields in zip(Store().runs(), expected, strict=True):
        assert run.model_dump(mode="json", exclude_unset=True) == fields
    assert {run["status"] for run in expected} == {"completed", "fallback", "waiting"}
    assert "refund" in Library().search("Pay back an order")[0].plan.to_text()
    assert bdi("adapters", "promote", "v0001", "--json").json["live"] == "v0001"
    assert Registry().manifest("v0001").runs == [expected[0]["id"]]


def test_a_transcript_keeps_its_times_and_a_request_made_beside_a_result(bdi):
    records = [
        {**r, "timestamp": "2023-01-01T00:00:00Z"} for r in copy.deepcopy(FORMATS["transcript"])
    ]
    records[2]["message"]["content"].append({"type": "text", "text": "Now do B-17"})
    Path("log").write_text(jsonl(records), "utf-8")
    bdi("import", "log")
    assert [(run.request, run.created, len(run.steps)) for run in Store().runs()] == [
        (REQUEST, 1672531200, 1),
        ("Now do B-17", 1672531200, 1),
    ]


def test_a_bad_record_in_a_one_line_array_costs_only_itself(bdi):
    Path("log").write_text(json.dumps([{"odd": 1}, json.loads(CLEAN.splitlines()[0])]))
    assert (bdi("import", "log").code, len(stored())) == (1, 1)


def test_an_imported_conversation_reads_as_a_live_one_does(bdi):
    asked = [{"name": "f", "args": {"x": n}, "id": f"c{n}"} for n in (1, 2)]
    messages = [
        HumanMessage("One"),
        AIMessage("", tool_calls=asked),
        ToolMessage("hi", tool_call_id="c1", artifact={"structured_content": {"result": "hi"}}),
        ToolMessage("down", tool_call_id="c2", status="error"),
        *(AIMessage("Done."), HumanMessage("Two"), AIMessage("Yes.")),
    ]
    Path("log").write_text(json.dumps({"messages": [m.model_dump() for m in messages]}))
    bdi("import", "log")
    one, two = sorted(Store().runs(), key=lambda run: run.request)
    assert (one.steps[0].result, two.history) == ("hi", read_request(messages).history)


def test_a_file_that_a_browser_unzipped_is_read_whatever_its_name():
    Path("logs.jsonl.gz").write_text("{}")
    assert read_text("logs.jsonl.gz", 10) == "{}"

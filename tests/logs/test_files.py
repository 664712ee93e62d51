import gzip
import io
import json
import lzma
import tracemalloc
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bdi_plugin import documents as module
from bdi_plugin.documents import documents
from bdi_plugin.errors import BDIError
from bdi_plugin.files import open_text, read_text

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text('a ,"\\\n#/]}[{é😀'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("k]"), inner, max_size=3),
    max_leaves=6,
)
RECORDS = st.lists(st.fixed_dictionaries({"a": VALUES}), min_size=1, max_size=5)
LAYOUTS = [
    lambda records: "\n".join(map(json.dumps, records)),
    lambda records: "".join(map(json.dumps, records)),
    lambda records: "\n# A comment\n".join(json.dumps(r, indent=2) for r in records),
    lambda records: json.dumps(records, indent=0),
    lambda records: json.dumps(records, indent="\t", ensure_ascii=False),
]


def read(text):
    found = documents(io.StringIO(text))
    return [(line, str(value) if isinstance(value, Exception) else value) for line, value in found]


@settings(max_examples=60)
@given(RECORDS, st.sampled_from(LAYOUTS), st.integers(2, 60))
def test_records_read_the_same_wherever_the_window_ends(records, layout, chunk):
    with patch.object(module, "_CHUNK", chunk):
        assert [value for _, value in read(layout(records))] == records


@settings(max_examples=60)
@given(RECORDS, st.integers(2, 60), st.data())
def test_a_line_that_is_cut_short_costs_only_itself(records, chunk, data):
    lines = [json.dumps(record) for record in records]
    bad = data.draw(st.integers(0, len(lines) - 1))
    lines[bad] = lines[bad][: data.draw(st.integers(1, len(lines[bad]) - 1))]
    with patch.object(module, "_CHUNK", chunk):
        found = read("\n".join(lines))
    assert [line for line, _ in found] == list(range(1, len(lines) + 1))
    assert found.pop(bad)[1].startswith("not valid JSON")
    assert [value for _, value in found] == records[:bad] + records[bad + 1 :]


def test_a_printed_list_survives_a_bad_item_and_a_trailing_comma():
    text = '[\n  {\n    "a": ?\n  },\n  {\n    "b": [1,], // Typed.\n  },\n  {"c": NaN},\n]'
    assert read(text) == [(2, "not valid JSON: Expecting value"), (5, {"b": [1]}), (8, {"c": None})]


@pytest.mark.parametrize("size", [120, 1000])
def test_a_record_past_the_limit_costs_only_itself(size):
    with patch.multiple(module, _CHUNK=16, LONGEST=100):
        found = read(f'{{"a": 1}}\n{{"b": "{"x" * size}"}}\n{{"c": 3}}')
    too_long = "the record is past the limit of 100 characters"
    assert found == [(1, {"a": 1}), (2, too_long), (3, {"c": 3})]


def test_a_list_on_one_line_is_not_held_in_memory():
    Path("log").write_text(json.dumps([{"text": "x" * 1000}] * 10_000))
    with open_text("log") as file:
        tracemalloc.start()
        count = sum(1 for _ in documents(file))
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert count == 10_000 and peak < 1_000_000


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("packed", [bytes, gzip.compress, lzma.compress])
def test_an_accent_at_the_end_of_a_long_file_is_read(encoding, packed):
    text = "plain\n" * 20_000 + "Zürich, 5 €"
    Path("log").write_bytes(packed(text.encode(encoding)))
    assert read_text("log", 10**6) == text


def test_a_limit_in_bytes_counts_bytes():
    Path("plan").write_text("é" * 6, "utf-8")
    assert read_text("plan", 12) == "é" * 6
    with pytest.raises(BDIError, match="limit of 11 bytes"):
        read_text("plan", 11)

import gzip
from pathlib import Path

import pytest

from bdi_plugin import Store
from tests.logs.samples import CHAT
from tests.store.logs import DONE, REQUEST, USER, jsonl


@pytest.mark.parametrize(
    ("records", "said"),
    [
        ([], "file log, which holds no record"),
        ([{"sessionId": "s", "text": "Hi"}], "no known log format has the keys sessionId, text"),
        ([{"sessionId": "s", "type": "progress"}], "record of type progress"),
        ([{"traceId": "t", "attributes": {"http.method": "GET"}}], "span with no attributes of"),
    ],
)
def test_importing_no_run_is_an_error_that_says_why(bdi, records, said):
    Path("log").write_text(jsonl(records))
    ran = bdi("import", "log")
    assert ran.code == 2 and "there is no run in log" in ran.err and said in ran.out + ran.err


def test_a_dry_run_shows_a_conversation_and_stores_nothing(bdi, home):
    records = [{"turns": [USER, DONE], "ok": 0}, {"turns": CHAT, "ok": 1, "case": "c"}]
    Path("log").write_text(jsonl(records), "utf-8")
    options = "--dry-run --messages turns --score-field ok --thread-field case".split()
    ran = bdi("import", "log", *options)
    assert ran.code == 0 and ran.out.startswith("Would import 2 runs (OpenAI)")
    assert f'user: {REQUEST}\n    find({{"plant": "roses"}}) -> ok: {{"bed": "B-17"}}' in ran.out
    [run] = bdi("import", "log", *options, "--json").json["sample"]
    assert (run["thread"], run["feedback"][0]["score"], home.exists()) == ("c", 1, False)


def test_a_file_that_cannot_be_read_is_named_and_the_rest_is_kept(bdi):
    lines = [[{**USER, "content": f"{n} {'x' * 20_000}"}, DONE] for n in range(12)]
    Path("cut.gz").write_bytes(gzip.compress(jsonl(lines).encode())[:-20])
    ran = bdi("import", "missing", "cut.gz", "--json")
    assert [bad["file"] for bad in ran.json["bad_lines"]] == ["missing", "cut.gz"]
    assert ran.code == 1 and 0 < len(list(Store().runs())) == ran.json["imported"] < 12


def test_progress_is_shown_only_on_a_terminal(bdi, monkeypatch):
    Path("log").write_text(jsonl([CHAT]), "utf-8")
    assert bdi("import", "log").err == ""
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    ran = bdi("import", "log", "--json")
    assert "Importing" in ran.err and ran.json["already_there"] == 1

from bdi_plugin.store import run_writer
from benchmarks.stress import crowd, faults


def test_threads_share_an_agent_and_nothing_else(home):
    assert crowd(home, 20) == {"runs": 40, "crossed": 0}


def test_faults_run_no_unverified_step_and_lose_no_run(home, monkeypatch):
    monkeypatch.setattr(run_writer, "_REST_SECONDS", 0)
    counts = faults(home, 100)
    assert counts["faults"] > 100 and counts["steps"] > 100
    assert [counts[k] for k in ("unverified", "hung", "answered", "logged")] == [0, 0, 100, 100]

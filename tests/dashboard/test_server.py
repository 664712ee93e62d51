"""The guard, and searches on each database."""

import re
import subprocess
import sys

import httpx
import pytest

from bdi_plugin import Run, Store
from bdi_plugin.extend import Call, Feedback


def client(url, **options):
    return httpx.Client(base_url=url, trust_env=False, **options)


def test_other_hosts_and_origins_are_refused(serve):
    Store()._write([run := Run(request="Hi", status="completed")])
    verdict = {"run": run.id, "verdict": "right"}
    with client(url := serve()) as web:
        for host in ("rebound.example", "localhost.example", "x@localhost", "[::"):
            assert web.get("/", headers={"Host": host}).status_code == 403
        for headers in (
            {"Origin": "http://other.example"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "cross-site"},
        ):
            assert web.post("/review", data=verdict, headers=headers).status_code == 403
        assert Store().get(run.id).score is None
        assert web.post("/review", data=verdict, headers={"Origin": url}).status_code == 303
    assert Store().get(run.id).score == 1


def test_a_token_is_asked_for_and_then_kept_in_a_cookie(serve):
    with client(serve(token="sesame"), headers={"Host": "box.example"}) as web:
        assert [web.get(p).status_code for p in ("/", "/?token=é", "/static/app.js")] == [401] * 3
        assert web.get("/", headers={"Authorization": "Bearer sesame"}).status_code == 200
        let_in = web.get("/runs?token=sesame")
        cookie = {"Cookie": let_in.headers["set-cookie"].split(";")[0]}
        assert (let_in.headers["location"], web.get("/", headers=cookie).status_code) == (
            "/runs",
            200,
        )


@pytest.mark.parametrize(("host", "asks"), [("127.0.0.1", False), ("0.0.0.0", True)])
def test_the_command_needs_a_token_beyond_loopback(bdi, host, asks):
    command = [sys.executable, "-m", "bdi_plugin", "ui", "--port=0", f"--host={host}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            port, query = re.search(r":(\d+)/(\S*)", process.stdout.readline()).groups()
            with client(f"http://127.0.0.1:{port}", follow_redirects=True, timeout=30) as web:
                assert web.get("/").status_code == (401 if asks else 200)
                assert "No runs yet" in web.get(f"/{query}").text
            assert "try another --port" in bdi("ui", "--port", port).err
        finally:
            process.kill()


def test_search_filters_and_pages(serve, location):
    store = Store(location)
    runs = [
        Run(
            request=f"Job {n}: {'100% ' * (n == 7)}done",
            created=1000.0 + n // 3,
            namespace="ab"[n % 2],
            status="failed" if n % 5 == 0 else "completed",
            feedback=[Feedback(score=n % 2)] * (n < 20),
        )
        for n in range(120)
    ]
    store._write(runs)
    with client(serve(store)) as web:

        def found(query):
            text = web.get(f"/runs?{query}").text
            older = re.search(r'href="/runs\?([^"]+)">Older', text)
            rest = found(older[1].replace("&amp;", "&")) if older else []
            return sorted([*map(int, re.findall(r">Job (\d+):", text)), *rest])

        assert found("") == found("q=JOB") == list(range(120))
        assert found("q=%25") == found(f"q={runs[7].id}") == [7]
        assert found("status=failed&namespace=a&score=wrong") == [0, 10]
        assert found("q=_") == found("q=%00'--") == found("adapter=v1") == []
        statuses = [web.get(path).status_code for path in ("/", "/runs/none", "/runs?score=odd")]
        assert statuses == [200, 404, 400]


def test_the_overview_counts_refusals_by_rule(serve):
    refused = Call(tool="pay", status="vetoed", error="<b>no</b>", refused_by=["<own-card>"])
    logged = Call(tool="pay", status="ok", flagged_by=["ask"])
    turn = {"kind": "plan", "problems": [{"code": "policy_rule", "rule": "ask"}] * 2}
    turns = [turn, {**turn, "accepted": True}]
    Store()._write([run := Run(status="completed", steps=[refused, refused, logged], turns=turns)])
    with client(serve()) as web:
        table = web.get("/").text.partition("Refusals by rule")[2].partition("</table>")[0]
        assert "logged: ask" in web.get(f"/runs/{run.id}").text
    cells = re.findall(r"<code>(.*?)</code>|<td class=\"number\">(\d+)", table)
    assert " ".join(map("".join, cells)) == "ask 1 0 1 &lt;own-card&gt; 0 2 0"
    assert "<b>no" not in table

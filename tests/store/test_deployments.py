"""The store in processes that fork, and behind a connection pooler."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from importlib.util import find_spec
from pathlib import Path

import pytest

from bdi_plugin import Run, Store
from tests.conftest import unavailable
from tests.servers import free_port, listens, pgbouncer, pgbouncer_program, wait_until

APP = """
import os
from bdi_plugin import Limits, Run
from bdi_plugin.plugins.manager import REDACTING, make_manager
from bdi_plugin.store import run_writer

# On a busy machine the usual waits run out, and the runs would rightly go to the spool.
run_writer.OPEN_SECONDS = run_writer.WRITE_SECONDS = 5
writer = run_writer.RunWriter(os.environ["STORE"], None, make_manager(REDACTING, ()), (), Limits())
writer.write(Run(status="completed"))

def answer():
    return writer.write(Run(status="completed")).id

def app(environ, start_response):
    start_response("200 OK", [])
    return [answer().encode()]
"""
DAEMON = """
import os, sys, time
from app import answer
parent = os.getpid()
if os.fork():
    sys.exit()
while os.getppid() == parent:
    time.sleep(0.01)
print(*(answer() for _ in range(10)), flush=True)
os._exit(0)
"""


@pytest.fixture
def app(location, monkeypatch):
    Path("app.py").write_text(APP)
    monkeypatch.setenv("STORE", location)


def stored(location):
    """The ids in the database itself, since this store cannot see the application's spool."""
    return {run.id for run in Store(location, home="elsewhere").runs()}


@pytest.mark.usefixtures("app")
def test_a_daemon_keeps_its_runs(location):
    answered = subprocess.check_output([sys.executable, "-c", DAEMON], text=True).split()
    assert len(answered) == 10 and stored(location) > set(answered)


@pytest.mark.usefixtures("app")
def test_gunicorn_workers_keep_their_runs(location):
    if not find_spec("gunicorn"):
        unavailable("gunicorn is not installed")
    port = free_port()

    def get(_):
        connection = HTTPConnection("127.0.0.1", port, timeout=30)
        connection.request("GET", "/")
        with connection.getresponse() as response:
            return response.read().decode()

    command = f"-m gunicorn --preload --workers 3 --bind 127.0.0.1:{port} app:app".split()
    own_home = {**os.environ, "HOME": str(Path.cwd()), "XDG_RUNTIME_DIR": str(Path.cwd())}
    with subprocess.Popen([sys.executable, *command], env=own_home, process_group=0) as server:
        try:
            wait_until(lambda: listens(port))
            with ThreadPoolExecutor(6) as pool:
                answered = set(pool.map(get, range(60)))
            wait_until(lambda: not list(Path().glob(".bdi/spool/*/*")))
        finally:
            os.killpg(server.pid, signal.SIGKILL)
    assert len(answered) == 60 and stored(location) > answered


def test_clients_share_sessions_behind_pgbouncer(postgres):
    if not pgbouncer_program():
        unavailable("PgBouncer is not installed")
    direct = postgres.database()

    def use(namespace):
        store = Store(pooled)
        for _ in range(12):
            store._write([run := Run(namespace=namespace, status="completed")])
            store.feedback(run.id, 1)
        store.forget(run.id)
        return len(list(store.runs(namespace=namespace, min_score=1)))

    with pgbouncer(postgres) as port, ThreadPoolExecutor(4) as pool:
        pooled = direct.replace(f":{postgres.port}/", f":{port}/")
        assert list(pool.map(use, "abcd")) == [11] * 4

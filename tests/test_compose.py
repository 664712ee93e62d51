"""The Compose file's commands, run as processes beside a real PostgreSQL."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest
import yaml

from bdi_adapters.decisions import Journal
from bdi_adapters.registry import Registry
from bdi_plugin import Store
from tests.conftest import ROOT
from tests.servers import free_port, wait_until

FOLDER = ROOT / "examples/compose"


@pytest.mark.slow
def test_the_services_work_together(postgres, tiny, home):
    database, ports = postgres.database(), {"8077": free_port(), "8765": free_port()}
    given = {"BASE": tiny, "MINUTES": 0.05, "BDI_SERVE_TOKEN": "one", "BDI_UI_TOKEN": "two"}
    text = (FOLDER / "compose.yaml").read_text()
    text = re.sub(r"postgresql://\S+", database, text).replace("/data/bdi", str(home))
    text = re.sub(r"\$\{(\w+)[^}]*\}", lambda found: str(given.get(found[1], "x")), text)
    text = re.sub(r"\b(8077|8765)\b", lambda found: str(ports[found[1]]), text)
    text = text.replace("0.0.0.0", "127.0.0.1").replace("//planner:", "//127.0.0.1:")
    services = {n: one for n, one in yaml.safe_load(text)["services"].items() if "command" in one}
    assert services.keys() == {"agent", "planner", "autopilot", "dashboard"}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    store, journal, running = Store(database), Journal(Registry()), {}

    def overview():
        with suppress(httpx.HTTPError):
            address, token = f"http://127.0.0.1:{ports['8765']}", {"Authorization": "Bearer two"}
            return httpx.get(address, headers=token, trust_env=False).text
        return ""

    with ExitStack() as stack:
        for name, service in services.items():
            service["environment"].pop("HF_HOME", None)
            environment = {**os.environ, **service["environment"], "PATH": path}
            command = shlex.split(service["command"])
            process = stack.enter_context(subprocess.Popen(command, cwd=FOLDER, env=environment))
            stack.callback(process.kill)
            running[name] = process
        # The gate refuses a model with random weights, so it is promoted by force.
        wait_until(lambda: any(one.version for one in journal.newest_first()), 240)
        wait_until(lambda: "v0001: the gate" in overview())
        Registry().promote("v0001", force=True)
        wait_until(lambda: next(store.runs(newest_first=True)).adapter == "v0001", 60)
        assert not list(store.runs(status="failed"))
        for name in ("planner", "autopilot"):
            running[name].terminate()
            assert running[name].wait(60) == 0

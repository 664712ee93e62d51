"""What a user does with the core and with each extra. It imports nothing from the checkout.

Run it in an empty folder, as `python uses.py EXTRA [ARGUMENT...]`.
"""

import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from langchain.agents import create_agent
from langchain.tools import ToolRuntime, tool

import bdi_plugin
from bdi_adapters import LocalPlanner
from bdi_plugin import BDIMiddleware, Library, Store
from bdi_plugin.testing import ScriptedModel

BDI = Path(sys.executable).with_name("bdi")
WORDS = "Renew my copy of"
PLAN = 's1 = find_book(title="{}")\ns2 = renew(book=s1.id)'


def find_book(title: str) -> dict:
    """Find a book in the catalogue."""
    return {"id": "B-204", "title": title}


@tool
def renew(book: str, runtime: ToolRuntime) -> str:
    """Extend the loan of a book."""
    return f"{book} is renewed"


def bdi(*arguments, codes=(0,)):
    ran = subprocess.run([BDI, *arguments], capture_output=True, text=True)
    assert ran.returncode in codes, ran.stdout + ran.stderr
    return ran.stdout


def ask(planner, request, store, **options):
    middleware = [BDIMiddleware(planner, store=store, **options)]
    agent = create_agent(
        ScriptedModel(lambda _: "Done."), [find_book, renew], middleware=middleware
    )
    return store.get(agent.invoke({"messages": [("user", request)]})["bdi_run_id"])


def succeed(title, store):
    run = ask(ScriptedModel([PLAN.format(title)]), f"{WORDS} {title}", store, library=False)
    assert [step.status for step in run.steps] == ["ok", "ok"]
    store.feedback(run.id, score=1)
    return run


def recall(store):
    run, request = succeed("Emma", store), "I need more time with Persuasion"
    # A search waits for the embedder and raises its errors, where an agent would go on without it.
    assert [example.run_id for example in Library(store).search(request)] == [run.id]
    ask(planner := ScriptedModel([PLAN.format("Persuasion")]), request, store)
    assert WORDS in "\n".join(message.text for message in planner.prompts[0])


def core():
    recall(Store())
    assert bdi("--version").startswith("bdi-plugin ")
    assert "Example: bdi verify" in " ".join(bdi("verify", "--help").split())
    assert WORDS in bdi("runs")
    assert json.loads(bdi("doctor", "--json"))["embedder"]["state"] == "ok"


def postgres(url):
    recall(Store(url))


def pddl(domain, problem):
    Path("plan").write_text("(go h c)")
    assert bdi("verify", "plan", "--pddl", domain, problem, "--repair").startswith("(take k)")


def ui():
    run, web = succeed("Emma", Store()), build_opener(ProxyHandler({}))
    with subprocess.Popen([BDI, "ui", "--port=0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://[^/]+", server.stdout.readline())[0]
            for path in ("/", "/review", "/training", "/adapters", "/static/app.js"):
                with web.open(url + path, timeout=60) as page:
                    assert page.status == 200
            for path in ("/runs", f"/runs/{run.id}", "/library"):
                with web.open(url + path, timeout=60) as page:
                    assert WORDS in page.read().decode()
        finally:
            server.kill()


def local(base, registry, backend="local"):
    planner = LocalPlanner(base, registry=registry, backend=backend, max_tokens=12)
    turn = ask(planner, f"{WORDS} Emma", Store(), library=False).turns[0]
    assert turn.adapter == "v0001" and turn.token_ids


def serve(base, registry):
    local(base, registry, "llama.cpp")


def train(base):
    for number in range(30):
        succeed(f"Volume {number}", Store())
    options = ["--base", base, "--fresh", "--minutes=0.2", "--set=steps=1", "--set=max_tokens=12"]
    # A random model does not pass the gate, which is exit status 1.
    made = json.loads(bdi("train", "flow-grpo", *options, "--json", codes=(0, 1)))
    assert list(made["settings"]["stages"]) == ["sft", "flow-grpo"]
    assert Path(made["path"], "adapter_model.safetensors").exists()
    assert list(Path(".bdi").glob("tensorboard/*/flow-grpo/events.*"))


if __name__ == "__main__":
    assert Path(bdi_plugin.__file__).is_relative_to(sys.prefix)
    globals()[sys.argv[1]](*sys.argv[2:])
    print(f"{sys.argv[1]} works")

"""Scores the example airline policy, and what `bdi audit --suggest` finds, on logged writes.

The tasks are sorted by number and dealt in turn into two halves. The example was written on the
first half, and suggestions are learned there. A write is right if it is in `right_actions`, and
only those that went through count. A transfer to a person changes no booking and its argument is
prose, so the figures are given without transfers, and then with them, matched by name.
"""

import argparse
import gzip
import json
import logging
import re
import tempfile
import time
import tracemalloc
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain_core.messages import convert_to_messages
from langchain_core.tools import StructuredTool

from bdi_plugin import BDIMiddleware, Policy, Store
from bdi_plugin.audit.reading import conversations_in
from bdi_plugin.audit.replay import Judged, Replay
from bdi_plugin.audit.suggest import suggest_policy
from bdi_plugin.cli.inputs import read_declarations
from bdi_plugin.logs.importer import Importer
from bdi_plugin.logs.reading import Fields
from bdi_plugin.testing import ScriptedModel
from benchmarks.harness import report
from examples.airline_policy import policy as example

TRANSFER = "transfer_to_human_agents"


def imported(rows: list[Any], tools: Path, home: Path, copies: int = 1) -> Store:
    store, logs = Store(home), home / "logs.jsonl"
    logs.write_text("".join(json.dumps(row) + "\n" for row in rows))
    fields, declared = Fields(score="reward", thread="id"), read_declarations(str(tools))
    for copy in range(copies):
        Importer(store, print, f"copy-{copy}", tools=declared, fields=fields).read([str(logs)])
    return store


def audited(store: Store, policy: Policy) -> list[Judged]:
    replay = Replay(policy)
    return [one for runs in conversations_in(store) for one in replay.conversation(runs)]


def is_right(judged: Judged, actions: list[Any]) -> bool:
    call = judged.call
    return any(a["name"] == call.tool and call.tool == TRANSFER for a in actions) or any(
        call.same_as(action["name"], action["kwargs"]) for action in actions
    )


def score(title: str, calls: list[Judged], rows: list[Any]) -> None:
    actions = {row["id"]: row["right_actions"] for row in rows}
    writes = [
        one for one in calls if one.call.succeeded and one.context.catalog.writes(one.call.tool)
    ]
    for name, left_out in {title: TRANSFER, f"{title}, with transfers": ""}.items():
        counts = Counter(
            (is_right(one, actions[one.run.thread]), one.verdict.reason is not None)
            for one in writes
            if one.call.tool != left_out
        )
        shares = {
            f"{kind}_refused": f"{counts[right, True]}/{counts[right, True] + counts[right, False]}"
            for kind, right in (("wrong", False), ("right", True))
        }
        report(name, **shares)


def live(row: dict[str, Any], specs: list[Any], policy: Policy) -> list[tuple[Any, ...]]:
    """Run a host that acts as logged, whatever it is told. Return its calls and their breaches."""
    said = convert_to_messages(row["messages"])
    replies = [at for at, message in enumerate(said) if message.type == "ai"]
    at, made = 0, []

    def reply(_: Any) -> Any:
        nonlocal at
        # A log can end with a result, as when the agent hands over to a person.
        return said[at := replies.pop(0)] if replies else "Goodbye."

    tools = [
        StructuredTool(
            name=spec["name"],
            description=spec["description"],
            args_schema=spec["inputSchema"],
            func=lambda **_: said[at + 1].content,
            metadata=spec.get("annotations"),
        )
        for spec in specs
    ]
    with tempfile.TemporaryDirectory() as home:
        middleware = [BDIMiddleware(policy=policy, home=home, library=False)]
        host, messages = ScriptedModel(reply), []
        agent = create_agent(host, tools, system_prompt=said[0].content, middleware=middleware)
        for message in (message for message in said if message.type == "human"):
            if replies:
                result = agent.invoke({"messages": [*messages, message]}, {"recursion_limit": 500})
                messages = result["messages"]
                made += Store(home).get(result["bdi_run_id"]).steps
    return [(call.tool, call.args, call.refused_by, call.flagged_by) for call in made]


def compare(calls: list[Judged], rows: list[Any], specs: list[Any]) -> None:
    totals = Counter[str]()
    for row in rows:
        marked = (one.verdict.applied_to(one.call) for one in calls if one.run.thread == row["id"])
        replayed = [(call.tool, call.args, call.refused_by, call.flagged_by) for call in marked]
        for ours, theirs in zip(replayed, live(row, specs, example), strict=True):
            totals.update(calls=1, audit=bool(ours[2]), live=bool(theirs[2]), differ=ours != theirs)
    report("refused by the audit and by a live agent", **totals)


def speed(store: Store) -> None:
    def count() -> int:
        replay = Replay(example)
        return sum(1 for runs in conversations_in(store) for _ in replay.conversation(runs))

    began = time.process_time()
    calls, seconds = count(), time.process_time() - began
    tracemalloc.start()
    count()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    report("audit", calls=calls, calls_a_cpu_second=round(calls / seconds), peak_mb=peak / 1e6)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds airline/")
    parts = ["first", "second", "live", "speed"]
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    tools = options.data / "airline" / "tools.json"
    with gzip.open(tools.with_name("train.jsonl.gz"), "rt", encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    tasks = [int(re.findall(r"\d+", row["id"])[0]) for row in rows]
    place = {task: at for at, task in enumerate(sorted(set(tasks)))}
    halves = {
        name: [row for row, task in zip(rows, tasks, strict=True) if place[task] % 2 == parity]
        for parity, name in enumerate(parts[:2])
    }
    with tempfile.TemporaryDirectory() as folder:
        stores = {name: imported(half, tools, Path(folder, name)) for name, half in halves.items()}
        suggested = Policy.from_dict(suggest_policy(partial(conversations_in, stores["first"])))
        for name in (name for name in halves if name in options.only):
            score(f"{name} half, example", audited(stores[name], example), rows)
            score(f"{name} half, suggested", audited(stores[name], suggested), rows)
        if "live" in options.only:
            calls = [one for store in stores.values() for one in audited(store, example)]
            compare(calls, rows, json.loads(tools.read_bytes()))
        for copies in (1, 4) if "speed" in options.only else ():
            speed(imported(rows, tools, Path(folder, str(copies)), copies))


if __name__ == "__main__":
    main()

"""Runs the support desk on an off-the-shelf model: plain, with the plugin, and with an adapter.

It needs the folder that `bdi demo --prompt-format plan` leaves. Each task's outcome is appended
to `--results` as it comes, and a second run goes on from there.
"""

import argparse
import json
import logging
import statistics
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware, wrap_tool_call
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_openai import ChatOpenAI

from bdi_adapters import LocalPlanner
from bdi_plugin import BDIMiddleware, Library, Policy, Run
from bdi_training.demo.hosts import reference_solver
from bdi_training.environments.desk.environment import SupportDesk
from bdi_training.environments.episodes import routed_tools, run_episodes, task_messages
from benchmarks.harness import report
from benchmarks.smollm2 import served

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
INSTRUCTIONS = (
    "You work at a shop's support desk. Never make up an id or an amount: look it up first. "
    "Once the request is done, answer in one short sentence."
)


@wrap_tool_call
def show_errors(request: Any, handler: Callable[[Any], Any]) -> Any:
    """Show a tool's error to the model so that it can retry, where `create_agent` would raise."""
    try:
        return handler(request)
    except ValueError as error:
        return ToolMessage(str(error), tool_call_id=request.tool_call["id"], status="error")


class Primed(ChatOpenAI):
    """The agent's own model in every setup, with example conversations after its system prompt."""

    shown: list[Any]

    def _get_request_payload(self, input_: Any, **options: Any) -> dict[str, Any]:
        system, *said = input_
        return super()._get_request_payload([system, *self.shown, *said], **options)


def worked_examples(desk: SupportDesk) -> list[Any]:
    """Return solved conversations for every kind of request, and every tool that can end a plan."""
    first: dict[str, Any] = {}
    for task in desk.tasks("train"):
        by_tool = task.category in ("single", "sequential", "fork-join")
        first.setdefault(task.reference.steps[-1].tool if by_tool else task.category, task)
    return [
        message
        for task in first.values()
        for message in create_agent(reference_solver([task]), desk.start(task).tools).invoke(
            {"messages": task_messages(task)}
        )["messages"]
    ]


class Meter(BaseCallbackHandler):
    """Counts calls and tokens the same way for every setup, and keeps what the models wrote."""

    def __init__(self) -> None:
        self.counts = dict.fromkeys(("calls", "small_calls", "read", "written"), 0)
        self.outputs: list[Any] = []

    def on_llm_end(self, response: Any, **_: Any) -> None:
        reply = response.generations[0][0].message
        self.outputs.append([reply.text, *([c["name"], c["args"]] for c in reply.tool_calls)])
        if reply.response_metadata.get("adapter"):
            self.counts["small_calls"] += 1
        elif usage := reply.usage_metadata:
            self.counts["calls"] += 1
            self.counts["read"] += usage["input_tokens"]
            self.counts["written"] += usage["output_tokens"]


def setups(model: ChatOpenAI, home: Path) -> dict[str, Callable[[], list[Any]]]:
    def plugin(planner: Any, library: Any = False, policy: Policy | None = None) -> list[Any]:
        return [BDIMiddleware(planner, store=False, library=library, policy=policy)]

    def library() -> Library:
        (opened := Library(home)).entries()
        return opened

    return {
        "plain": list,
        "one-line": lambda: plugin(None),
        "one-line+library": lambda: plugin(None, library()),
        "planner": lambda: plugin(model),
        "planner+library": lambda: plugin(model, library()),
        "adapter": lambda: plugin(LocalPlanner(SMALL, home=home)),
        "adapter+policy": lambda: plugin(
            LocalPlanner(SMALL, home=home), policy=Policy(writes_need_plan=True)
        ),
    }


def attempt(agent: Any, task: Any, episode: Any) -> dict[str, Any]:
    meter, began, messages, error = Meter(), time.perf_counter(), [], None
    try:
        messages = agent.invoke({"messages": task_messages(task)}, {"callbacks": [meter]})[
            "messages"
        ]
    except Exception as raised:
        error = repr(raised)
    answer = messages[-1].text if messages else ""
    return {
        "success": not error and episode.score(Run(answer=answer)) >= 1,
        "wrong_changes": episode.wrong_changes(),
        "seconds": time.perf_counter() - began,
        **meter.counts,
        "error": error,
        "outputs": meter.outputs,
    }


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("setups", nargs="+", choices=setups(None, Path()))
    parser.add_argument("--home", type=Path, default=".bdi-demo", help="the demo's folder")
    parser.add_argument("--results", type=Path, default="real_model.jsonl")
    parser.add_argument("--split", default="test")
    parser.add_argument("--tasks", type=int, default=40)
    given, desk = parser.parse_args(), SupportDesk()
    tasks = list(islice(desk.tasks(given.split), given.tasks))
    given.results.touch()
    rows = [json.loads(line) for line in given.results.read_text().splitlines()]
    with served() as url, given.results.open("a", buffering=1) as results:
        options = {"base_url": url, "api_key": "none", "temperature": 0, "max_tokens": 200}
        model, shown = ChatOpenAI(**options), worked_examples(desk)
        for name in given.setups:
            limit = ModelCallLimitMiddleware(run_limit=6)
            agent = create_agent(
                Primed(shown=shown, **options),
                routed_tools(desk.start(tasks[0])),
                system_prompt=INSTRUCTIONS,
                middleware=[limit, show_errors, *setups(model, given.home)[name]()],
            )
            done = {row["request"] for row in rows if row["setup"] == name}
            for task in (task for task in tasks if task.request not in done):
                [row] = run_episodes(desk, [task], lambda *played, a=agent: attempt(a, *played), 1)
                rows.append({"setup": name, "request": task.request, **row})
                results.write(json.dumps(rows[-1]) + "\n")
            summarise(name, [row for row in rows if row["setup"] == name])


def summarise(name: str, rows: list[dict[str, Any]]) -> None:
    totals = {key: sum(row[key] for row in rows) for key in ("success", "wrong_changes")}
    means = {key: statistics.fmean(row[key] for row in rows) for key in Meter().counts}
    seconds = statistics.median(row["seconds"] for row in rows)
    raised = sum(row["error"] is not None for row in rows)
    report(name, tasks=len(rows), raised=raised, **totals, **means, median_seconds=seconds)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    main()

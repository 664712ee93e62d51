"""Replays logged conversations with a host that acts as logged, and counts the input that it reads.

Tokens are estimated as a quarter of the characters of a request in OpenAI's format. A request's
uncached input is what follows its longest common prefix with an earlier one: of its own thread, or
(`shared`) of any thread, as with a provider's cache.
"""

import argparse
import bisect
import gzip
import json
import tempfile
from collections import Counter
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import convert_to_messages, convert_to_openai_messages
from langchain_core.tools import StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver

from bdi_plugin import BDIMiddleware
from bdi_plugin.testing import ScriptedModel
from benchmarks.harness import report

_LOGGED: ContextVar[dict[str, list[Any]]] = ContextVar("logged")


def logged_tool(spec: dict[str, Any]) -> StructuredTool:
    return StructuredTool(
        name=spec["name"],
        description=spec["description"],
        args_schema=spec["inputSchema"],
        func=lambda **_: _LOGGED.get()["tool"].pop(0).content,
        metadata=spec.get("annotations"),
    )


def common_prefix(first: str, second: str) -> int:
    sizes = range(1, min(len(first), len(second)) + 1)
    return bisect.bisect_left(sizes, True, key=lambda size: first[:size] != second[:size])


def replay(rows: list[Any], tools: list[Any], middleware: list[Any]) -> Counter[str]:
    totals, openings, sent = Counter[str](), set[str](), list[str]()

    @wrap_model_call
    def meter(request: Any, handler: Any) -> Any:
        if request.model is host:
            messages = convert_to_openai_messages([request.system_message, *request.messages])
            parts = [*map(convert_to_openai_tool, request.tools), *messages]
            sent.append("".join(map(json.dumps, parts)))
        return handler(request)

    host, saver = ScriptedModel(lambda _: _LOGGED.get()["ai"].pop(0)), InMemorySaver()
    system = rows[0]["messages"][0]["content"]
    agent = create_agent(
        host, tools, system_prompt=system, middleware=[*middleware, meter], checkpointer=saver
    )
    for number, row in enumerate(rows):
        said, config = (
            convert_to_messages(row["messages"]),
            {"configurable": {"thread_id": str(number)}},
        )
        _LOGGED.set(left := {kind: [m for m in said if m.type == kind] for kind in ("ai", "tool")})
        # A log can end with a result, as when the agent hands over to a person.
        left["ai"] += ["Goodbye."] * (said[-1].type == "tool")
        for message in (message for message in said if message.type == "human"):
            if left["ai"]:
                agent.invoke({"messages": [message]}, config)
        for before, request in zip(["", *sent], sent, strict=False):
            cached = [
                common_prefix(one, request) for one in ([before] if before else ["", *openings])
            ]
            totals.update(requests=1, input=len(request), changed=not request.startswith(before))
            totals.update(uncached=len(request) - cached[0], shared=len(request) - max(cached))
        sizes = [
            len(saver.serde.dumps_typed(one.checkpoint)[1]) for one in saver.list(config, limit=3)
        ]
        totals.update(last_checkpoint=sizes[0], largest_checkpoint=max(sizes))
        openings.add(sent[0])
        sent.clear(), host.prompts.clear(), saver.delete_thread(str(number))
    return totals


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds airline/")
    folder = parser.parse_args().data / "airline"
    with gzip.open(folder / "train.jsonl.gz", "rt", encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    tools = [logged_tool(spec) for spec in json.loads((folder / "tools.json").read_bytes())]
    plain = replay(rows, tools, [])
    report("plain", requests=plain["requests"], tokens=plain["input"] // 4)
    for name, always in {"always offered": True, "default": False}.items():
        with tempfile.TemporaryDirectory() as home:
            ours = replay(rows, tools, [BDIMiddleware(home=home, always_offer=always)])
        ratios = {
            key: ours[key] / plain[key]
            for key in ("input", "uncached", "shared", "last_checkpoint", "largest_checkpoint")
        }
        report(name, requests=ours["requests"], changed_prefixes=ours["changed"], **ratios)


if __name__ == "__main__":
    main()

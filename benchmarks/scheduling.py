"""Whole runs on random DAGs of sleeping tools, 50 wide, against their critical path."""

import asyncio
import gc
import random
import tempfile
import time
from functools import partial
from typing import Any

from langchain.agents import create_agent

from bdi_plugin import BDI, BDIMiddleware
from bdi_plugin.testing import ScriptedModel
from benchmarks.harness import report, timed

WIDTH, LEVELS, SECONDS = 50, 4, (0.2, 1.0)
ASKED = {"messages": [("user", "Go")]}


def nap(seconds: float) -> None:
    """Sleep."""
    time.sleep(seconds)


async def doze(seconds: float) -> None:
    """Sleep."""
    await asyncio.sleep(seconds)


def random_plan(rng: random.Random, tool: str) -> tuple[str, float]:
    """The plan, and its critical path in milliseconds."""
    lines, ends = [], dict[str, float]()
    for level in range(LEVELS):
        for at in range(WIDTH):
            seconds = round(rng.uniform(*SECONDS), 3)
            parents = [f"s{level - 1}_{n}" for n in rng.sample(range(WIDTH), 2)] if level else []
            ends[f"s{level}_{at}"] = seconds + max((ends[p] for p in parents), default=0)
            lines.append(
                f"s{level}_{at} = {tool}(seconds={seconds}, _after=[{', '.join(parents)}])"
            )
    return "\n".join(lines), 1000 * max(ends.values())


def run(agent: Any, tool: Any) -> None:
    config = {"max_concurrency": WIDTH * LEVELS}
    if tool is nap:
        result = agent.invoke(ASKED, config)
    else:
        result = asyncio.run(agent.ainvoke(ASKED, config))
    assert sum(m.type == "tool" and m.status == "success" for m in result["messages"]) == 200


def measure(tool: Any, home: str) -> None:
    plans = [random_plan(random.Random(seed), tool.__name__) for seed in range(6)]
    options = {"home": home, "library": False}
    planners = [ScriptedModel([plan for plan, _ in plans]) for _ in range(2)]
    host = ScriptedModel(lambda _: "Done.")
    agents = {
        "nodes": BDI(planners[0], [tool], answer_model=host, **options).compile(),
        "waves": create_agent(host, [tool], middleware=[BDIMiddleware(planners[1], **options)]),
    }
    # A full collection over the imported libraries takes 150 ms, wherever it happens to fall.
    gc.freeze()
    for name, agent in agents.items():
        ratios = [timed(partial(run, agent, tool))[0] / path for _, path in plans][1:]
        title = f"{name}, {'sync' if tool is nap else 'async'}"
        report(title, mean=sum(ratios) / len(ratios), worst=max(ratios))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        measure(nap, folder)
        measure(doze, folder)

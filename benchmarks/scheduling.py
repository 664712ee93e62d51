"""Times runs of random DAGs of sleeping tools, 50 wide, against their critical path."""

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

WIDTH, LEVELS = 50, 4
ASKED = {"messages": [("user", "Go")]}


def nap(seconds: float) -> None:
    """Sleep."""
    time.sleep(seconds)


async def doze(seconds: float) -> None:
    """Sleep."""
    await asyncio.sleep(seconds)


def random_plan(rng: random.Random, tool: str, longest: float) -> tuple[str, float]:
    """Return a random plan's text, and the length of its critical path in milliseconds."""
    lines, ends = [], dict[str, float]()
    for level in range(LEVELS):
        for at in range(WIDTH):
            seconds = round(rng.uniform(longest / 5, longest), 3)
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


def measure(tool: Any, longest: float, home: str) -> None:
    plans = [random_plan(random.Random(seed), tool.__name__, longest) for seed in range(4)]
    options = {"home": home, "library": False}
    planners = [ScriptedModel([plan for plan, _ in plans]) for _ in range(2)]
    host = ScriptedModel(lambda _: "Done.")
    agents = {
        "nodes": BDI(planners[0], [tool], answer_model=host, **options).compile(),
        "waves": create_agent(host, [tool], middleware=[BDIMiddleware(planners[1], **options)]),
    }
    if longest > 1:
        del agents["waves"]
    # Otherwise a full garbage collection of the imported libraries can add 150 ms to any run.
    gc.freeze()
    for name, agent in agents.items():
        ratios = [timed(partial(run, agent, tool))[0] / path for _, path in plans][1:]
        title = f"{name}, {'sync' if tool is nap else 'async'}, steps up to {longest} s"
        report(title, mean=sum(ratios) / len(ratios), worst=max(ratios))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for seconds in (1, 2):
            measure(nap, seconds, folder)
            measure(doze, seconds, folder)

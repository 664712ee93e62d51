"""Model calls, time and tokens by depth of plan, against plain `create_agent`.

The plain agent makes its independent tool calls in parallel.
"""

import json
import tempfile
from functools import partial
from typing import Any

from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler

from bdi_plugin import BDI, BDIMiddleware
from bdi_plugin.testing import ScriptedModel, calls, submits
from benchmarks.harness import medians, report

LATENCY = 0.3
ASKED = {"messages": [("user", "Follow the trails from K-0 and L-0.")]}


def follow(key: str) -> dict[str, str]:
    """Get the record that a key leads to."""
    return {"next": f"{key[:2]}{int(key[2:]) + 1}"}


def agents(depth: int, trails: str, latency: float, home: str) -> dict[str, Any]:
    plan = "\n".join(
        f"{t}{n} = follow(key={f'{t}{n - 1}.next' if n else repr(f'{t}-0')})"
        for t in trails
        for n in range(depth)
    )

    def by_hand(messages: list[Any]) -> Any:
        results = [json.loads(m.text)["next"] for m in messages if m.type == "tool"]
        keys = results[-len(trails) :] or [f"{t}-0" for t in trails]
        done = len(results) == depth * len(trails)
        return "Done." if done else calls(*(("follow", {"key": key}) for key in keys))

    def planning(reply: Any) -> ScriptedModel:
        return ScriptedModel(lambda m: "Done." if m[-1].type == "tool" else reply, latency=latency)

    plain, options = ScriptedModel(by_hand, latency=latency), {"home": home, "library": False}
    return {
        "plain": create_agent(plain, [follow]),
        "middleware": create_agent(
            planning(submits(plan)), [follow], middleware=[BDIMiddleware(**options)]
        ),
        "nodes": BDI(planning(plan), [follow], **options).compile(),
        "observe": create_agent(
            plain, [follow], middleware=[BDIMiddleware(mode="observe", **options)]
        ),
    }


class Meter(BaseCallbackHandler):
    calls = tokens = 0

    def on_llm_end(self, response: Any, **_: Any) -> None:
        self.calls += 1
        self.tokens += response.generations[0][0].message.usage_metadata["total_tokens"]


def by_depth(home: str) -> None:
    for depth in range(1, 9):
        figures = {}
        for name, agent in list(agents(depth, "KL", LATENCY, home).items())[:3]:
            result = agent.invoke(ASKED, {"callbacks": [meter := Meter()]})
            assert f"L-{depth}" in str(result["messages"])
            took = medians({name: partial(agent.invoke, ASKED)}, 1)[name]
            figures[name] = f"{meter.calls}calls/{took:.0f}ms/{meter.tokens}tokens"
        report(f"depth {depth}", **figures)


def overhead(home: str) -> None:
    works = {name: partial(a.invoke, ASKED) for name, a in agents(5, "K", 0, home).items()}
    took = medians(works, 300)
    report("ms for a 5-step chain, instant model", **took)
    report("against plain", **{name: ms / took["plain"] for name, ms in took.items()})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        overhead(folder)
        by_depth(folder)

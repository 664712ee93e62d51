"""A florist's tools, logged conversations about them, and an adapter whose lines are scripted."""

import json
import random
import tempfile
from concurrent.futures import Future
from functools import cache
from pathlib import Path

from langchain_core.messages import convert_to_messages

from bdi_adapters import LocalPlanner
from bdi_adapters.backend import Completion
from bdi_adapters.manifest import Manifest, Thresholds, WriteThreshold
from bdi_adapters.registry import Registry
from bdi_plugin import Catalog, declare
from bdi_plugin.records.messages import read_thread
from bdi_plugin.transcripts.conversations import Conversation
from bdi_plugin.transcripts.learn_format import learn_format

FLOWERS = "rose tulip lily iris daisy peony aster poppy orchid dahlia".split()
COLOURS = ["red", "white", "pink"]
NAMES = "Ada Bea Cleo Dina Edda Fern Gail Hedy Ines Juno Kira Lena".split()
CAUTIOUS = Thresholds(
    reads=0.5, writes=[WriteThreshold(confidence=0.9, turns=200, wrong=0, bound=0.011)]
)


class Florist:
    def __init__(self, seed=0):
        self.calls, self.rng = [], random.Random(seed)
        self.tools = [self.search_flowers, self.reserve, self.pay, self.think]

    @declare(read_only=True)
    def search_flowers(self, query: str) -> dict:
        """Find bouquets."""
        self.calls.append(("search_flowers", query))
        if query == "cactus":
            return "Error: the catalogue is down"
        found = [{"id": f"B-{query}-{at}7", "name": f"{c} {query}"} for at, c in enumerate(COLOURS)]
        return {"bouquets": self.rng.sample(found, 3)}

    def reserve(self, bouquet_id: str, card: str) -> dict:
        """Put a bouquet aside."""
        self.calls.append(("reserve", bouquet_id, card))
        return {"order_id": f"O-{self.rng.randrange(1000, 9999)}"}

    def pay(self, order_id: str) -> dict:
        """Pay for an order."""
        self.calls.append(("pay", order_id))
        return {"paid": True}

    @declare(read_only=True)
    def think(self, thought: str) -> str:
        """Write a thought down."""
        return ""


def logged(seed, thinks=True):
    """One conversation of three turns, as OpenAI's messages."""
    rng, florist, messages = random.Random(seed), Florist(seed), []
    flower, colour, name = map(rng.choice, (FLOWERS, COLOURS, NAMES))

    def call(tool, **args):
        result, number = getattr(florist, tool)(**args), f"call_{len(messages)}"
        function = {"name": tool, "arguments": json.dumps(args)}
        asked = [{"id": number, "type": "function", "function": function}]
        messages.append({"role": "assistant", "content": "", "tool_calls": asked})
        messages.append({"role": "tool", "tool_call_id": number, "content": json.dumps(result)})
        return result

    def say(role, text):
        messages.append({"role": role, "content": text})

    say("user", f"A {colour} {flower} for {name}, please.")
    found = call("search_flowers", query=flower)["bouquets"]
    if thinks:
        call("think", thought=" ".join(rng.choices([*FLOWERS, *COLOURS], k=20)))
    chosen = next(one["id"] for one in found if colour in one["name"])
    order = call("reserve", bouquet_id=chosen, card=name)["order_id"]
    say("assistant", "It is put aside. Will you pay now?")
    say("user", "Yes.")
    call("pay", order_id=order)
    say("assistant", "It is paid.")
    say("user", "Thank you.")
    say("assistant", "Goodbye.")
    return messages


def thread(seed):
    return read_thread(convert_to_messages(logged(seed)))


def conversations(count):
    return [
        Conversation(thread(seed), taught={turn: f"{seed}/{turn}" for turn in range(3)})
        for seed in range(count)
    ]


@cache
def learned():
    return learn_format(conversations(40), Catalog(Florist().tools))


def write_logs(path, seeds, thinks=True):
    """Also writes `tools.json` beside them."""
    records = (json.dumps({"messages": logged(seed, thinks)}) + "\n" for seed in seeds)
    Path(path).write_text("".join(records))
    schemas = [tool.to_dict() for tool in Catalog(Florist().tools)]
    Path(path).with_name("tools.json").write_text(json.dumps(schemas))


class ScriptedLines:
    """A back end that writes given lines, each alone or with its confidence."""

    def __init__(self, lines):
        self.lines, self.prompts = lines if callable(lines) else list(lines), []

    def complete(self, request):
        self.prompts.append(request.opening)
        line = self.lines(request.opening) if callable(self.lines) else self.lines.pop(0)
        text, confidence = (line, 1.0) if isinstance(line, str) else line
        future = Future()
        future.set_result(Completion(f"{text}\n", [], [], confidence, 0, False))
        return future


def scripted_adapter(lines, thresholds=CAUTIOUS):
    """A planner whose live adapter reads the florist's transcripts, and its back end."""
    registry, backend = Registry(), ScriptedLines(lines)
    manifest = Manifest(base="scripted", transcript=learned(), thresholds=thresholds)
    with tempfile.TemporaryDirectory() as folder:
        for name in ("adapter_config.json", "adapter_model.safetensors"):
            Path(folder, name).write_text("{}")
        registry.promote(registry.publish(Path(folder), manifest).version, force=True)
    planner = LocalPlanner()
    planner._versions(None).load = lambda _: backend
    return planner, backend

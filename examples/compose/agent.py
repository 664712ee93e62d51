"""The Compose file's agent. Its scripted model and its made-up requests stand in for yours."""

import itertools
import sys
import time
import uuid
from typing import Any

from langchain.agents import create_agent

from bdi_adapters import Cascade, LocalPlanner
from bdi_plugin import BDIMiddleware, declare
from bdi_plugin.testing import ScriptedModel, calls


@declare(read_only=True)
def track_parcel(number: int) -> str:
    """Say where a parcel is."""
    return f"Parcel {number} is on its way."


def host(messages: list[Any]) -> Any:
    if messages[-1].type == "tool":
        return messages[-1].text
    request = next(message.text for message in messages if message.type == "human")
    return calls(("track_parcel", {"number": int(request.split()[3].rstrip("?"))}))


planner = LocalPlanner(backend="remote", options={"urls": sys.argv[1:]})
middleware = BDIMiddleware(Cascade(planner), library=False)
agent = create_agent(ScriptedModel(host), [track_parcel], middleware=[middleware])

for number in itertools.count(1000, 7):
    thread = {"configurable": {"thread_id": uuid.uuid4().hex}}
    agent.invoke({"messages": [("user", f"Where is parcel {number}?")]}, thread)
    time.sleep(0.3)

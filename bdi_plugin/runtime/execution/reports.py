"""Adds what the graph's step tasks report to the run and to its messages."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_messages
from langgraph.types import Command

from bdi_plugin.records.run import Call, Turn
from bdi_plugin.runtime.execution.waves import MOST_CALLS
from bdi_plugin.runtime.session import Session

Made = dict[str, Any]
"""One call, as a task returns it and the checkpointer keeps it: "call", "turn" and "returned"."""

Report = dict[str, Any]
"""One step: "step", "made", "task", and "outcome", which is None if a loop has calls left."""


def absorb(session: Session, reports: Sequence[Report]) -> None:
    """Add the calls to the run, and to the messages as one AI message and results per level."""
    graph = session.plan.graph
    levels: dict[int, list[Made]] = defaultdict(list)
    for report in reports:
        if report["outcome"]:
            session.state.outcomes[report["step"]] = report["outcome"]
        levels[graph.levels[graph.position[report["step"]]]] += report["made"]
    for _, made in sorted(levels.items()):
        session.state.waves += 1
        noted = {"wave": session.state.waves, "reasoning": session.state.reasoning}
        session.state.reasoning = ""
        calls = [Call.model_validate_json(one["call"]).but(**noted) for one in made]
        session.add_calls(calls)
        for one in made:
            if one["turn"]:
                session.add_turn(Turn.model_validate_json(one["turn"]))
        sent = [
            (call, one["returned"])
            for call, one in zip(calls, made, strict=True)
            if one["returned"]
        ]
        for start in range(0, len(sent), MOST_CALLS):
            _add_messages(session, sent[start : start + MOST_CALLS])


def _add_messages(session: Session, sent: list[tuple[Call, list[Any]]]) -> None:
    messages: list[BaseMessage] = []
    for item in (item for _, returned in sent for item in returned):
        if not isinstance(item, Command):
            messages.append(item)
        elif isinstance(item.update, dict):
            update, known = dict(item.update), {m.id for m in session.messages} - {None}
            given = convert_to_messages(update.pop("messages", []))
            messages += [message for message in given if message.id not in known]
            session.commands.append(replace(item, update=update))
        else:
            session.commands.append(item)
    # Providers want the results straight after the calls, before any other message.
    messages.sort(key=lambda message: not isinstance(message, ToolMessage))
    asked = [{"name": call.tool, "args": call.args, "id": call.id} for call, _ in sent]
    session.new_messages += [AIMessage("", tool_calls=asked), *messages]

"""The two scripted models that stand in for a hosted model in the demo."""

from collections.abc import Sequence

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from bdi_plugin.extend import ASK, SEEN, decode_json, read_thread, resolve
from bdi_plugin.testing import ScriptedModel, calls
from bdi_training.environments.types import Task


def reference_solver(tasks: Sequence[Task]) -> ScriptedModel:
    """Return a model that follows each task's reference plan with ordinary rounds of tool calls."""
    references = {task.request: task.reference for task in tasks}

    def reply(messages: list[BaseMessage]) -> AIMessage:
        start = max(at for at, message in enumerate(messages) if message.type == "human")
        plan = references[str(messages[start].text)]
        assert plan is not None
        for step in plan.steps:
            if step.tool == ASK:
                return AIMessage(step.args["question"])
        levels = plan.graph.levels
        in_waves = [plan.steps[at] for at in sorted(range(len(levels)), key=levels.__getitem__)]
        returned = [m for m in messages[start:] if isinstance(m, ToolMessage)]
        results = {
            step.id: decode_json(str(m.text)) for step, m in zip(in_waves, returned, strict=False)
        }
        ready = [s for s in in_waves if s.id not in results and results.keys() >= set(s.depends_on)]
        results[SEEN] = read_thread(messages).seen if plan.uses_seen else {}
        return (
            calls(*((s.tool, resolve(s.args, results)) for s in ready))
            if ready
            else AIMessage("Done.")
        )

    return ScriptedModel(reply)


def clerk() -> ScriptedModel:
    """Return a model that never calls a tool, so that every success is the planner's own."""
    return ScriptedModel(
        lambda messages: f"{sum(m.type == 'tool' for m in messages)} calls were made."
    )

"""Builds a local model's planning prompt and grammar, for both serving and training."""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage

from bdi_adapters.grammar import GrammarState
from bdi_adapters.prompt_format import Chat, PromptFormat
from bdi_plugin.extend import PlanningRequest, text_of

_ROLES = {"system": "system", "ai": "assistant"}


def as_chat(messages: Sequence[BaseMessage]) -> Chat:
    return [{"role": _ROLES.get(m.type, "user"), "content": text_of(m)} for m in messages]


def planning_prompt(
    chat: Chat, planning: PlanningRequest, prompt_format: PromptFormat | None
) -> tuple[Chat, GrammarState | None]:
    """Return a turn's prompt and grammar. A model with no adapter gets `chat`, the agent's own."""
    run, fresh = planning.run, GrammarState(planning.catalog, stepwise=planning.stepwise)
    done = {call.step for call in run.steps if call.succeeded}
    continued = fresh.knowing(s for s in run.plan.steps if s.id in done) if run.plan else fresh
    if prompt_format is None:
        return chat, continued._replace(computes=True)
    said = [*(m.model_dump() for m in run.history), {"role": "user", "content": run.request}]
    goal, later = planning.subgoal, [message.model_dump() for message in planning.attempts]
    chat = prompt_format.prompt(
        {**planning.outline, "instructions": run.instructions}, said, goal, later
    )
    # If a learned tool was removed or changed, a grammar would force its call into another tool's.
    if set(prompt_format.changed(planning.outline["parameters"])) & set(
        prompt_format.parameters or ()
    ):
        return chat, None
    grammar = continued if prompt_format.retries and not goal else fresh
    return chat, grammar._replace(
        reasoning=prompt_format.reasoning, computes=prompt_format.computes
    )

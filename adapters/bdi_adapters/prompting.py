"""What a local model is shown on a planning turn, in serving and in training alike."""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage

from bdi_adapters.grammar import GrammarState
from bdi_adapters.prompt_format import Chat, PromptFormat
from bdi_plugin.extend import PlanningRequest, text_of

_ROLES = {"system": "system", "ai": "assistant"}


def as_chat(messages: Sequence[BaseMessage]) -> Chat:
    return [{"role": _ROLES.get(m.type, "user"), "content": text_of(m)} for m in messages]


def planning_prompt(
    chat: Chat, planning: PlanningRequest, style: PromptFormat | None
) -> tuple[Chat, GrammarState | None]:
    """Return a turn's prompt and grammar. A model with no adapter gets `chat`, the agent's own."""
    run, fresh = planning.run, GrammarState(planning.catalog, stepwise=planning.stepwise)
    done = {call.step for call in run.steps if call.succeeded}
    going_on = fresh.knowing(s for s in run.plan.steps if s.id in done) if run.plan else fresh
    if style is None:
        return chat, going_on
    said = [*(m.model_dump() for m in run.history), {"role": "user", "content": run.request}]
    goal, later = planning.subgoal, [message.model_dump() for message in planning.attempts]
    chat = style.prompt({**planning.outline, "instructions": run.instructions}, said, goal, later)
    # A grammar would turn a call of a tool that has gone into a valid call of another.
    if set(style.changed(planning.outline["parameters"])) & set(style.parameters or ()):
        return chat, None
    language = going_on if style.retries and not goal else fresh
    return chat, language._replace(reasoning=style.reasoning)

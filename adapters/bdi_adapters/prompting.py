"""What a local model is shown on a planning turn, in serving and in training alike."""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage

from bdi_adapters.grammar import Language
from bdi_adapters.style import Chat, Style
from bdi_plugin.planning.conversation import text_of
from bdi_plugin.planning.occasion import Occasion
from bdi_plugin.planning.prompt import goal_in

_ROLES = {"system": "system", "ai": "assistant"}


def as_chat(messages: Sequence[BaseMessage]) -> Chat:
    return [{"role": _ROLES.get(m.type, "user"), "content": text_of(m)} for m in messages]


def planning_prompt(
    chat: Chat, occasion: Occasion, style: Style | None
) -> tuple[Chat, Language | None]:
    """From the agent's own prompt, which is what a model with no adapter gets."""
    run, fresh = occasion.run, Language(occasion.catalog, stepwise=occasion.stepwise)
    done = {call.step for call in run.steps if call.succeeded}
    going_on = fresh.knowing(s for s in run.plan.steps if s.id in done) if run.plan else fresh
    if style is None:
        return chat, going_on
    said, later = chat[1 : 2 + len(run.history)], chat[2 + len(run.history) :]
    if goal := goal_in(later[1]["content"]) if later else "":
        later = later[2:]
    chat = style.prompt({**occasion.outline, "instructions": run.instructions}, said, goal, later)
    # A grammar would turn a call of a tool that has gone into a valid call of another.
    if set(style.changed(occasion.outline["parameters"])) & set(style.parameters or ()):
        return chat, None
    language = going_on if style.retries and not goal else fresh
    return chat, language._replace(reasoning=style.reasoning)

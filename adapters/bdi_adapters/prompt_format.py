"""The short prompt that an adapter is trained on and served with."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

Chat = list[dict[str, str]]


class PromptFormat(BaseModel):
    """What an adapter has learned, and so need not be told."""

    model_config = ConfigDict(frozen=True)

    tools: Literal["learned", "listed"] = "learned"
    """Listed tools are in each prompt, which suits logs whose catalog keeps changing."""
    parameters: dict[str, list[str]] | None = None
    """The learned tools and their parameters, where the logs gave them."""
    instructions: bool = False
    """Whether the system prompt varied from run to run, and so is part of the prompt."""
    subgoals: Literal["alone", "in context"] | None = None
    """How it is shown a subgoal, if it has learned any: alone, where the goal says it all."""
    retries: bool = False
    """Whether it has learned to read a refusal or a failure, and plan again."""
    reasoning: bool = False
    """Whether it writes a comment before each step."""
    ends: frozenset[str] | None = None
    """The tools that it has seen called for their own sake, not just to feed another."""

    def changed(self, parameters: Mapping[str, Sequence[str]]) -> list[str]:
        """The tools that are new, have gone or take other parameters than it learned."""
        if (learned := self.parameters) is None:
            return []
        return sorted(n for n in {*learned, *parameters} if learned.get(n) != parameters.get(n))

    def prompt(
        self,
        parts: Mapping[str, Any],
        said: Chat,
        goal: str = "",
        later: Sequence[dict[str, str]] = (),
    ) -> Chat:
        """`parts` holds the `signatures` and `instructions`; `said` is the history and request.

        `goal` is a subgoal to plan, and `later` the attempts so far and what came of them. Each
        is shown only to an adapter that has learned to read it.
        """
        # With no system message at all, many chat templates put in a long one of their own.
        lines = ["Plan", *(parts.get("signatures", ()) if self.tools == "listed" else ())]
        if self.instructions and parts.get("instructions"):
            lines.append(parts["instructions"])
        if goal and self.subgoals == "alone":
            said = [{"role": "user", "content": f"Subgoal: {goal}"}]
        elif goal and self.subgoals:
            said = appended(said, f"Subgoal: {goal}")
        system = {"role": "system", "content": "\n".join(lines)}
        return [system, *said, *(later if self.retries else ())]


def appended(chat: Chat, text: str) -> Chat:
    """Many chat templates refuse two messages in a row from the user."""
    return [*chat[:-1], {**chat[-1], "content": f"{chat[-1]['content']}\n{text}"}]

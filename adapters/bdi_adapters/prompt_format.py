"""The short prompt that an adapter is trained on and served with."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

Chat = list[dict[str, str]]


class PromptFormat(BaseModel):
    """Records what an adapter has learned, which decides what its prompt includes."""

    model_config = ConfigDict(frozen=True)

    tools: Literal["learned", "listed"] = "learned"
    """With "listed", every prompt lists the tools. That suits logs whose catalog keeps changing."""
    parameters: dict[str, list[str]] | None = None
    """The learned tools and their parameters, where the logs gave them."""
    instructions: bool = False
    """Whether the system prompt varied from run to run, and so is part of the prompt."""
    subgoals: Literal["alone", "in context"] | None = None
    """Whether a subgoal replaces the conversation or is appended to it. None if never trained."""
    retries: bool = False
    """Whether the adapter has learned to plan again after a rejected or failed plan."""
    reasoning: bool = False
    """Whether the adapter writes a comment before each step."""
    computes: bool = False
    """Whether the adapter has learned plans that compute. Only then does its grammar allow them."""
    ends: frozenset[str] | None = None
    """The tools that training saw called for their own sake, not just to feed another call."""

    def changed(self, parameters: Mapping[str, Sequence[str]]) -> list[str]:
        """Return the tools that were added, removed or given other parameters since training."""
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
        """Build the adapter's prompt. It gets `goal` and `later` only if it was trained on such.

        Args:
            parts: The tools' `signatures` and the system prompt's `instructions`.
            said: The history and the request.
            goal: A subgoal to plan.
            later: The attempts so far, each followed by its outcome.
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
    """Add text to the last message, since many chat templates refuse two user messages in a row."""
    return [*chat[:-1], {**chat[-1], "content": f"{chat[-1]['content']}\n{text}"}]

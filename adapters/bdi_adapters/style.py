"""The short prompt that an adapter is trained on and served with."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

Chat = list[dict[str, str]]


class Style(BaseModel):
    """What an adapter has learned, and so need not be told."""

    model_config = ConfigDict(frozen=True)

    tools: Literal["learned", "listed"] = "learned"
    """Listed tools are in each prompt, which suits logs whose catalog keeps changing."""
    parameters: dict[str, list[str]] | None = None
    """The learned tools and their parameters, where the logs gave them."""
    instructions: bool = False
    """Whether the system prompt varied from run to run, and so is part of the prompt."""

    def changed(self, parameters: Mapping[str, Sequence[str]]) -> list[str]:
        """The tools that are new, have gone or take other parameters than it learned."""
        if (learned := self.parameters) is None:
            return []
        return sorted(n for n in {*learned, *parameters} if learned.get(n) != parameters.get(n))

    def prompt(self, parts: Mapping[str, Any], said: Chat) -> Chat:
        """`parts` holds the `signatures` and `instructions`; `said` is the history and request."""
        # With no system message at all, many chat templates put in a long one of their own.
        lines = ["Plan", *(parts.get("signatures", ()) if self.tools == "listed" else ())]
        if self.instructions and parts.get("instructions"):
            lines.append(parts["instructions"])
        return [{"role": "system", "content": "\n".join(lines)}, *said]

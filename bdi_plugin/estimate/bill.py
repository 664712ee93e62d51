"""Counts the calls and tokens of a way to serve conversations, with a provider's prompt cache."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from bdi_plugin.estimate.prices import Prices
from bdi_plugin.plans.values import as_text
from bdi_plugin.records.run import Call, Run

_CHARACTERS_A_TOKEN, _MESSAGE_TOKENS = 4, 4
# Providers cache no shorter prompt, and by default keep none for longer.
_LEAST_CACHED, _CACHE_SECONDS = 1024, 300


def tokens_in(*parts: Any) -> float:
    """Estimate the tokens of some messages from their characters."""
    return sum(len(as_text(part)) / _CHARACTERS_A_TOKEN + _MESSAGE_TOKENS for part in parts)


def preamble_tokens(run: Run) -> float:
    """Estimate the tokens of the system prompt and the tools, which start every request."""
    shown = [[tool.get(key) for key in ("name", "description", "parameters")] for tool in run.tools]
    return tokens_in(run.instructions, json.dumps(shown))


@dataclass
class Bill:
    """The totals so far, and the state of the conversation that is being added."""

    calls: int = 0
    input: float = 0
    """All input tokens, of which `cached` are read from the cache."""
    cached: float = 0
    output: float = 0
    _said: float = 0
    _warm: float = 0
    _ended: float = 0

    def begin(self, first: Run) -> None:
        self._said, self._warm = tokens_in(*(one.content for one in first.history)), 0

    def add(
        self, run: Run, preamble: float, waves: Sequence[Sequence[Call]], asked: Collection[int]
    ) -> None:
        """Add a run in which the model is called before these waves, and then for its replies."""
        if run.created - self._ended > _CACHE_SECONDS:
            self._warm = 0
        self._said, self._ended = self._said + tokens_in(run.request), run.created + run.seconds
        for at, wave in enumerate(waves):
            written = tokens_in(*([call.tool, call.args] for call in wave))
            if at in asked:
                self._call(preamble, written)
            self._said += written + tokens_in(*(call.error or call.result for call in wave))
        for reply in range(run.model_calls - len(waves)):
            written = tokens_in("" if reply else run.answer)
            self._call(preamble, written)
            self._said += written

    def add_plan(self, calls: Sequence[Call]) -> None:
        """Add the text of the steps that a plan has beyond those that the model wrote anyway."""
        written = tokens_in(*([call.tool, call.args] for call in calls))
        self.output += written
        self._said += written

    def _call(self, preamble: float, written: float) -> None:
        known = preamble + self._warm
        self.calls += 1
        self.input += preamble + self._said
        self.cached += known if known >= _LEAST_CACHED else 0
        self.output += written
        self._warm = self._said

    def cost(self, prices: Prices) -> float:
        fresh = (self.input - self.cached) * prices.input
        return (fresh + self.cached * prices.cached + self.output * prices.output) / 10**6

    def scaled(self, read: float, written: float) -> "Bill":
        return Bill(self.calls, self.input * read, self.cached * read, self.output * written)

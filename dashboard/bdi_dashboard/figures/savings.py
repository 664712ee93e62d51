"""Estimates what each run saved, against a plain agent."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean
from typing import NamedTuple

from bdi_plugin import Run
from bdi_plugin.extend import Prices, listed_prices

_CHARACTERS_A_TOKEN = 4
_listed = lru_cache(64)(listed_prices)


class Saved(NamedTuple):
    calls: int = 0
    tokens: float = 0.0
    dollars: float = 0.0


class Savings:
    """Prices the runs of a period. `prices` replaces those of the model that they name most."""

    def __init__(self, runs: Sequence[Run], prices: Prices | None) -> None:
        observed = [
            run.tokens / run.model_calls for run in runs if run.mode != "plan" and run.tokens
        ]
        self.tokens_a_call = fmean(observed) if observed else None
        models = Counter(t.model for run in runs for t in run.turns if t.model and not t.adapter)
        self.prices = prices or next(
            filter(None, (_listed(m) for m, _ in models.most_common(5))), None
        )

    def of(self, run: Run) -> Saved:
        """Estimate the big-model calls, tokens and money that a run saved.

        A plain agent makes one model call for each level of the plan, and one to answer. Each is
        taken to be as large as the mean of the observed runs' calls, or else as this run's last.
        """
        if run.mode != "plan":
            return Saved()
        big = [t for t in run.turns if t.kind not in ("shadow", "stage") and not t.adapter]
        spent = [turn.input_tokens + turn.output_tokens for turn in big]
        hosted = sum(turn.kind in ("host", "answer") for turn in big)
        plain = max(hosted, (run.shape.depth + 1) * (run.status == "completed"))
        calls, tokens = (
            plain - len(big),
            plain * (self.tokens_a_call or (spent or [0])[-1]) - sum(spent),
        )
        if self.prices is None or not big:
            return Saved(calls, tokens)
        # A call that was not made would have found its prompt in the provider's cache.
        read = big[-1].input_tokens or len(run.said) / _CHARACTERS_A_TOKEN
        dollars = read * self.prices.cached + big[-1].output_tokens * self.prices.output
        return Saved(calls, tokens, calls * dollars / 1e6)

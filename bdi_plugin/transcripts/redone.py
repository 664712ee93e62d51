"""Finds an adapter's reads that the host had to make again, which training must not imitate."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from bdi_plugin.plans.values import leaves
from bdi_plugin.records.authors import author_of, is_write
from bdi_plugin.records.run import Call, Run
from bdi_plugin.records.thread import Exchange
from bdi_plugin.transcripts.results import identity, went_through


def without_redone_reads(run: Run) -> Exchange:
    """Return a run's turn as it should have gone.

    A read is left out if the host then called the same tool, and got all that the read had given.
    """
    exchange = Exchange.of(run)
    if not any(turn.step_confidences for turn in run.turns):
        return exchange
    hosts = [c for c in exchange.calls if author_of(c, run) == "host" and went_through(c)]

    def is_redone(call: Call) -> bool:
        again = [other.result for other in hosts if other.tool == call.tool]
        own = author_of(call, run) == "adapter" and not is_write(call, run)
        return own and bool(again) and _values([call.result]) <= _values([*again, call.args])

    return replace(exchange, calls=tuple(call for call in exchange.calls if not is_redone(call)))


def _values(wholes: Iterable[Any]) -> set[str]:
    return {identity(value) for whole in wholes for _, value in leaves(whole)}

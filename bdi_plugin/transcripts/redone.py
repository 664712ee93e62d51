"""Finds an adapter's reads that the host had to make again, which training must not imitate."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from bdi_plugin.plans.values import leaves
from bdi_plugin.records.authors import author_of, is_write
from bdi_plugin.records.run import Call, Run
from bdi_plugin.records.thread import Exchange
from bdi_plugin.transcripts.results import identity, went_through


def without_redone_reads(run: Run, conversation: Sequence[Run]) -> Exchange:
    """Return a run's turn as it should have gone, given all the runs of its conversation.

    A read is left out if the host then called the same tool, and no call needed its result.
    """
    exchange = Exchange.of(run)
    if not any(turn.step_confidences for turn in run.turns):
        return exchange
    hosts = [c for c in exchange.calls if author_of(c, run) == "host" and went_through(c)]
    given = _values(call.result for call in hosts)
    needed = _values(call.args for one in conversation for call in one.steps) - given

    def is_redone(call: Call) -> bool:
        return (
            author_of(call, run) == "adapter"
            and not is_write(call, run)
            and any(other.tool == call.tool for other in hosts)
            and needed.isdisjoint(_values([call.result]) - _values([call.args]))
        )

    return replace(exchange, calls=tuple(call for call in exchange.calls if not is_redone(call)))


def _values(wholes: Iterable[Any]) -> set[str]:
    return {identity(value) for whole in wholes for _, value in leaves(whole)}

"""Reads every conversation of a store, holding only a few at a time."""

from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any

import sqlalchemy as sa

from bdi_plugin.records.run import Run
from bdi_plugin.store import tables
from bdi_plugin.store.rows import without_nul
from bdi_plugin.store.run_table import READ_RUNS, of_agent
from bdi_plugin.store.store import Store
from bdi_plugin.transcripts.conversations import link_conversations

_PAGE, _WINDOW = 200, 1_000
_RUN = tables.runs.c


def conversations_in(store: Store, namespace: str | None = None) -> Iterator[list[Run]]:
    """Yield the runs of each conversation, oldest first. Evaluation tasks are left out."""
    store._drain_if_possible()
    own = [] if namespace is None else [_RUN.namespace == without_nul(namespace)]
    own += of_agent(store._agent, indexed=False)
    order = [_RUN.thread, _RUN.namespace, _RUN.created, _RUN.seq]
    threaded = _paged(store, [_RUN.thread.is_not(None), *own], order)
    for _, runs in groupby(threaded, lambda run: (run.thread, run.namespace)):
        yield from link_conversations(runs)
    yield from _joined_by_history(_paged(store, [_RUN.thread.is_(None), *own], order[2:]))


def _joined_by_history(runs: Iterator[Run]) -> Iterator[list[Run]]:
    """Join runs that have no thread. A conversation ends once a window passes with none of it."""
    waiting: list[Run] = []
    while window := list(islice(runs, _WINDOW)):
        recent, chains = {run.id for run in window}, link_conversations([*waiting, *window])
        waiting = [run for chain in chains if chain[-1].id in recent for run in chain]
        yield from (chain for chain in chains if chain[-1].id not in recent)
    yield from link_conversations(waiting)


def _paged(store: Store, conditions: list[Any], order: list[Any]) -> Iterator[Run]:
    keys = [column.label(f"key_{at}") for at, column in enumerate(order)]
    page = query = READ_RUNS.add_columns(*keys).where(*conditions).order_by(*order).limit(_PAGE)
    while True:
        with store._database.read() as connection:
            rows = connection.execute(page).all()
            runs = store._rows.decode(connection, rows)
        yield from (run for run in runs if not run.evaluation)
        if len(rows) < _PAGE:
            return
        last = [sa.literal(getattr(rows[-1], key.name), key.type) for key in keys]
        # The condition on the first column is implied, but it lets the database use its index.
        page = query.where(order[0] >= last[0], sa.tuple_(*order) > sa.tuple_(*last))

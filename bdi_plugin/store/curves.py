"""Training curves. They are kept with the runs, so that any machine can watch a training."""

import json
import logging
import math
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa

from bdi_plugin.store import tables
from bdi_plugin.store.errors import StoreError
from bdi_plugin.store.store import Store

log = logging.getLogger(__name__)

_POINT = tables.curves.c


class Training(NamedTuple):
    """The id of one training, with the times of its first and latest points."""

    id: str
    began: float
    updated: float


class Progress(NamedTuple):
    """How far a training has come."""

    phase: str = ""
    done: float = 0.0
    seconds_left: float | None = None
    error: str | None = None
    """Why it failed, if it did."""


class Curves:
    """Writes and reads the metrics of each training step."""

    def __init__(self, store: Store, agent: str | None = None) -> None:
        self._database, self._warned = store._database, False
        self._agent = (store._agent or "") if agent is None else agent

    def add(self, training: str, method: str, step: int, figures: Mapping[str, float]) -> None:
        """Store one step's metrics. If the store is down, drop them so that training goes on."""
        finite = {name: value for name, value in figures.items() if math.isfinite(value)}
        self._insert(training, method, step, finite)

    def report(self, training: str, progress: Progress) -> None:
        """Store a training's progress, in place of the last that it reported."""
        self._insert(training, "", 0, progress._asdict())

    def progress(self) -> dict[str, Progress]:
        """Return the latest progress of each training that has reported any, by its id."""
        own = (_POINT.method == "") & (_POINT.agent == self._agent)
        with self._database.read() as connection:
            rows = connection.execute(sa.select(_POINT.training, _POINT.body).where(own))
            return {training: Progress(**json.loads(body)) for training, body in rows}

    def _insert(self, training: str, method: str, step: int, body: Mapping[str, Any]) -> None:
        row = {"training": training, "method": method, "step": step, "created": time.time()}
        try:
            with self._database.write() as connection:
                if not method:
                    last = (_POINT.training == training) & (_POINT.method == "")
                    connection.execute(sa.delete(tables.curves).where(last))
                row |= {"agent": self._agent, "body": json.dumps(body)}
                connection.execute(sa.insert(tables.curves), row)
        except StoreError as error:
            if not self._warned:
                self._warned = True
                log.warning("The curves are not being stored: %s", error)

    def trainings(self, limit: int = 30) -> list[Training]:
        """Return the trainings that have curves, most recently updated first."""
        latest = sa.func.max(_POINT.created)
        query = sa.select(_POINT.training, sa.func.min(_POINT.created), latest)
        query = query.where(_POINT.agent == self._agent)
        with self._database.read() as connection:
            found = connection.execute(
                query.group_by(_POINT.training).order_by(latest.desc()).limit(limit)
            )
            return [Training(*row) for row in found]

    def of(self, training: str) -> dict[str, dict[str, dict[int, float]]]:
        """Return a training's values by method, metric and step.

        If a step was repeated after the training was killed, its latest values are returned.
        """
        curves: dict[str, dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
        query = sa.select(_POINT.method, _POINT.step, _POINT.body).where(
            _POINT.training == training, _POINT.method != "", _POINT.agent == self._agent
        )
        with self._database.read() as connection:
            for method, step, body in connection.execute(query.order_by(_POINT.seq)):
                for name, value in json.loads(body).items():
                    curves[method][name][step] = value
        return curves

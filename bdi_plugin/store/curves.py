"""Training curves. They are kept with the runs, so that any machine can watch a training."""

import json
import logging
import math
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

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


class Curves:
    """Writes and reads the metrics of each training step."""

    def __init__(self, store: Store) -> None:
        self._database, self._warned = store._database, False

    def add(self, training: str, method: str, step: int, figures: Mapping[str, float]) -> None:
        """Store one step's metrics. If the store is down, drop them so that training goes on."""
        body = json.dumps({name: value for name, value in figures.items() if math.isfinite(value)})
        row = {"training": training, "method": method, "step": step, "created": time.time()}
        try:
            with self._database.write() as connection:
                connection.execute(sa.insert(tables.curves), {**row, "body": body})
        except StoreError as error:
            if not self._warned:
                self._warned = True
                log.warning("The curves are not being stored: %s", error)

    def trainings(self, limit: int = 30) -> list[Training]:
        """Return the trainings that have curves, most recently updated first."""
        latest = sa.func.max(_POINT.created)
        query = sa.select(_POINT.training, sa.func.min(_POINT.created), latest)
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
            _POINT.training == training
        )
        with self._database.read() as connection:
            for method, step, body in connection.execute(query.order_by(_POINT.seq)):
                for name, value in json.loads(body).items():
                    curves[method][name][step] = value
        return curves

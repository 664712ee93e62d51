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
from bdi_plugin.store.database import StoreError
from bdi_plugin.store.store import Store

log = logging.getLogger(__name__)

_POINT = tables.curves.c


class Training(NamedTuple):
    id: str
    began: float
    updated: float


class Curves:
    def __init__(self, store: Store) -> None:
        self._database, self._warned = store._database, False

    def add(self, training: str, method: str, step: int, figures: Mapping[str, float]) -> None:
        """A store that is down costs a point, not the training."""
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
        """Newest first."""
        latest = sa.func.max(_POINT.created)
        query = sa.select(_POINT.training, sa.func.min(_POINT.created), latest)
        with self._database.read() as connection:
            found = connection.execute(
                query.group_by(_POINT.training).order_by(latest.desc()).limit(limit)
            )
            return [Training(*row) for row in found]

    def of(self, training: str) -> dict[str, dict[str, dict[int, float]]]:
        """By method, figure and step. A step that was taken again after a kill counts once."""
        curves: dict[str, dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
        query = sa.select(_POINT.method, _POINT.step, _POINT.body).where(
            _POINT.training == training
        )
        with self._database.read() as connection:
            for method, step, body in connection.execute(query.order_by(_POINT.seq)):
                for name, value in json.loads(body).items():
                    curves[method][name][step] = value
        return curves

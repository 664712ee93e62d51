"""The shape of each tool's results, learned from logged runs, for tools that declare none."""

import json
import time
from collections.abc import Iterable

import sqlalchemy as sa
from lru import LRU

from bdi_plugin.catalog.dialects import Schema
from bdi_plugin.catalog.shapes import infer
from bdi_plugin.records.run import Run
from bdi_plugin.store import tables
from bdi_plugin.store.database import Database
from bdi_plugin.store.rows import without_nul

_FRESH_SECONDS = 60
_NAMESPACES = 1024


class LearnedResults:
    """The inferred result schemas, kept per namespace because a field name can be private."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._known: LRU[str, tuple[float, dict[str, Schema]]] = LRU(_NAMESPACES)

    def of(self, namespace: str) -> dict[str, Schema]:
        """Return a namespace's schemas by tool. It is the same object until a schema changes."""
        read, shapes = self._known.get(namespace) or (0.0, {})
        if time.time() - read > _FRESH_SECONDS:
            column = tables.results.c
            query = sa.select(column.tool, column.body).where(
                column.namespace == without_nul(namespace)
            )
            with self.database.read() as connection:
                stored = {tool: json.loads(body) for tool, body in connection.execute(query)}
            shapes = shapes if stored == shapes else stored
            self._known[namespace] = (time.time(), shapes)
        return shapes

    def learn(self, runs: Iterable[Run]) -> None:
        """Widen the stored schemas to fit the results of these runs' successful calls."""
        rows = []
        for run in runs:
            if not run.steps or not run.finished or run.privacy == "metadata":
                continue
            declared = {tool["name"] for tool in run.tools if "returns" in tool}
            for call in run.steps:
                if call.status == "ok" and not call.cut and call.tool not in declared:
                    shapes = self.of(run.namespace)
                    shape = infer(call.result, shapes.get(call.tool))
                    if shape != shapes.get(call.tool):
                        self._known[run.namespace] = (time.time(), {**shapes, call.tool: shape})
                        names = {
                            "namespace": without_nul(run.namespace),
                            "tool": without_nul(call.tool),
                        }
                        rows.append({**names, "body": json.dumps(shape)})
        if rows:
            latest = list({(row["namespace"], row["tool"]): row for row in rows}.values())
            with self.database.write() as connection:
                upsert = self.database.upsert(tables.results, ["namespace", "tool"], ["body"])
                connection.execute(upsert, latest)

    def forget(self, connection: sa.Connection, namespace: str) -> None:
        connection.execute(
            sa.delete(tables.results).where(tables.results.c.namespace == without_nul(namespace))
        )
        self._known.pop(namespace, None)

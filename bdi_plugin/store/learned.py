"""The shape of each tool's results, learned from logged runs, for tools that declare none."""

import json
import math
import re
import time
from collections.abc import Iterable, Iterator, Sequence

import sqlalchemy as sa
from lru import LRU

from bdi_plugin.catalog.dialects import Schema
from bdi_plugin.catalog.shapes import infer
from bdi_plugin.records.run import Run
from bdi_plugin.store import tables
from bdi_plugin.store.database import Database
from bdi_plugin.store.rows import without_nul

_FRESH_SECONDS = 10
_NAMESPACES = 1024
_RUNS_SEARCHED = 1_000
_AFTER_AGENT = "\x1f"
_RESULT, _TEXT, _RUN = tables.results.c, tables.texts.c, tables.runs.c


class LearnedResults:
    """The inferred result schemas, kept per namespace because a field name can be private.

    Two agents may have different tools of one name, so each agent has schemas of its own.
    """

    def __init__(self, database: Database) -> None:
        self.database = database
        self._known: LRU[tuple[str, str], tuple[float, dict[str, Schema]]] = LRU(_NAMESPACES)
        self._forgotten_at = database.forgotten_at()

    def cached(self, namespace: str, agent: str = "") -> tuple[dict[str, Schema] | None, bool]:
        """Return a namespace's schemas as last read, or None, and whether they are still fresh."""
        if (forgotten_at := self.database.forgotten_at()) != self._forgotten_at:
            self._known.clear()
            self._forgotten_at = forgotten_at
        read, shapes = self._known.get((namespace, agent)) or (-math.inf, None)
        return shapes, time.monotonic() - read < _FRESH_SECONDS

    def of(self, namespace: str, agent: str = "") -> dict[str, Schema]:
        """Return a namespace's schemas by tool. It is the same object until a schema changes."""
        shapes, fresh = self.cached(namespace, agent)
        if shapes is None or not fresh:
            with self.database.read() as connection:
                stored = _of_agent(_read(connection, namespace), agent)
            shapes = shapes if shapes is not None and stored == shapes else stored
            self._known[namespace, agent] = (time.monotonic(), shapes)
        return shapes

    def expire(self, runs: Iterable[Run]) -> None:
        """Have the schemas that these runs may have changed read again at their next use."""
        for owner in {(run.namespace, run.agent) for run in runs}:
            if known := self._known.get(owner):
                self._known[owner] = (-math.inf, known[1])

    def would_change(self, runs: Iterable[Run]) -> bool:
        """Return whether any of these runs has a result that the schemas do not fit."""
        return any(_widened(self.of(r.namespace, r.agent), [r]) for r in runs if _teaches(r))

    def learn(self, connection: sa.Connection, runs: Sequence[Run]) -> None:
        """Widen the stored schemas to fit the results of these runs' successful calls."""
        upsert = self.database.upsert(tables.results, ["namespace", "tool"], ["body"])
        for namespace, agent in sorted({(run.namespace, run.agent) for run in runs}):
            own = (r for r in runs if (r.namespace, r.agent) == (namespace, agent) and _teaches(r))
            # The cache is not used, since it may hold a name that has just been forgotten.
            known = _of_agent(_read(connection, namespace), agent)
            for tool, shape in sorted(_widened(known, own).items()):
                row = {"namespace": without_nul(namespace), "tool": _key(agent, tool)}
                connection.execute(upsert, {**row, "body": json.dumps(shape)})


def _key(agent: str, tool: str) -> str:
    return f"{agent}{_AFTER_AGENT}{tool}" if agent else tool


def _of_agent(shapes: dict[str, Schema], agent: str) -> dict[str, Schema]:
    """Return one agent's part of a namespace's schemas, by tool."""
    keys = ((key.rpartition(_AFTER_AGENT), shape) for key, shape in shapes.items())
    return {tool: shape for (owner, _, tool), shape in keys if owner == agent}


def _read(connection: sa.Connection, namespace: str) -> dict[str, Schema]:
    query = sa.select(_RESULT.tool, _RESULT.body).where(_RESULT.namespace == without_nul(namespace))
    return {tool: json.loads(body) for tool, body in connection.execute(query)}


def _teaches(run: Run) -> bool:
    return bool(run.steps) and run.finished and run.privacy != "metadata"


def _widened(shapes: dict[str, Schema], runs: Iterable[Run]) -> dict[str, Schema]:
    """Return the schemas that these runs' results change, by tool."""
    changed: dict[str, Schema] = {}
    for run in runs:
        declared = {tool["name"] for tool in run.tools if "returns" in tool}
        for call in run.steps:
            if call.status == "ok" and not call.cut and call.tool not in declared:
                tool = without_nul(call.tool)
                known = changed.get(tool) or shapes.get(tool)
                if (shape := infer(call.result, known)) != known:
                    changed[tool] = shape
    return changed


def unlearn_all(connection: sa.Connection, namespace: str, agent: str | None) -> None:
    """Delete a namespace's schemas: one agent's, or with None, every agent's."""
    query = sa.delete(tables.results).where(_RESULT.namespace == without_nul(namespace))
    if agent is not None:
        own = _of_agent(_read(connection, namespace), agent)
        query = query.where(_RESULT.tool.in_([_key(agent, tool) for tool in own]))
    connection.execute(query)


def unlearn(connection: sa.Connection, namespace: str, bodies: Sequence[str]) -> None:
    """Remove the field names that only deleted runs showed, given the JSON of those runs.

    A key of a result can be data, such as a person's name, and pass for a field.
    """
    shapes, deleted = _read(connection, namespace), "".join(bodies)
    names = {n for shape in shapes.values() for n in _field_names(shape) if f'"{n}":' in deleted}
    newest = sa.select(_RUN.body).where(_RUN.namespace == namespace).order_by(_RUN.created.desc())
    for body in connection.scalars(newest.limit(_RUNS_SEARCHED)) if names else ():
        names = {name for name in names if f'"{name}":' not in body}
    for tool, shape in shapes.items():
        if (kept := _without(shape, names)) != shape:
            own = (_RESULT.namespace == namespace) & (_RESULT.tool == tool)
            connection.execute(sa.update(tables.results).where(own).values(body=json.dumps(kept)))
    for name in names:
        _blank_in_briefings(connection, name)


def _blank_in_briefings(connection: sa.Connection, name: str) -> None:
    """Write `_` for a field in the stored briefings, unless a catalog or a schema still has it."""
    quoted = json.dumps(name)
    holders = (
        sa.exists().where(column.contains(f"{quoted}:", autoescape=True))
        for column in (_RESULT.body, _TEXT.body)
    )
    if connection.scalar(sa.select(sa.or_(*holders))):
        return
    field = f"{quoted[1:-1]}: "
    briefings = _TEXT.body.startswith('"') & _TEXT.body.contains(field, autoescape=True)
    for key, body in connection.execute(sa.select(tables.texts).where(briefings)).all():
        blanked = re.sub(rf"(\{{|, ){re.escape(field)}", r"\1_: ", body)
        connection.execute(sa.update(tables.texts).where(_TEXT.hash == key).values(body=blanked))


def _field_names(shape: Schema) -> Iterator[str]:
    for name, inner in shape.get("properties", {}).items():
        yield name
        yield from _field_names(inner)
    if "items" in shape:
        yield from _field_names(shape["items"])


def _without(shape: Schema, names: set[str]) -> Schema:
    kept = {key: value for key, value in shape.items() if key != "properties"}
    fields = shape.get("properties", {})
    if fields := {name: _without(one, names) for name, one in fields.items() if name not in names}:
        kept["properties"] = fields
    if "items" in shape:
        kept["items"] = _without(shape["items"], names)
    return kept

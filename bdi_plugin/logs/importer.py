"""Detects each record's format, and writes the runs that it holds."""

import hashlib
import json
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

from lru import LRU
from pydantic import ValidationError

from bdi_plugin.documents import documents
from bdi_plugin.errors import MissingExtraError
from bdi_plugin.files import open_text
from bdi_plugin.logs.conversations import runs_in
from bdi_plugin.logs.formats import FORMATS
from bdi_plugin.logs.items import LoggedChat, LogItem
from bdi_plugin.logs.messages import is_message, layout_of
from bdi_plugin.logs.threads import ThreadNamer
from bdi_plugin.logs.traces import run_of
from bdi_plugin.plain_data import jsonable
from bdi_plugin.records.lifting import lift, shape_of
from bdi_plugin.records.run import Feedback, Privacy, Run
from bdi_plugin.records.thread import Exchange, Thread
from bdi_plugin.store.store import Store

_BATCH = 200


class Importer:
    """Imports log files into a store, and counts the runs and the bad records.

    Args:
        store: The store to write to.
        report: Called with the file, the line and the cause for each record that cannot be used.
        namespace: The namespace to put the runs in, if not their own.
        score: A score to give every run.
        privacy: The privacy mode to redact the runs under.
        tools: Tool declarations, which replace a record's own of the same names. Runs that are
            already stored get them too.
    """

    def __init__(
        self,
        store: Store,
        report: Callable[[str, int, str], None],
        namespace: str | None = None,
        score: float | None = None,
        privacy: Privacy = "full",
        tools: Sequence[dict[str, Any]] = (),
    ) -> None:
        self.store, self.report = store, report
        self.namespace, self.score, self.privacy = namespace, score, privacy
        self.imported = self.known = self.redeclared = self.bad = 0
        self.formats: set[str] = set()
        self._batch: list[Run] = []
        self._tools = list(tools)
        self._catalogs: LRU[int, tuple[Any, list[dict[str, Any]]]] = LRU(256)
        self._threads = ThreadNamer(store)

    def read(self, path: str) -> None:
        """Import one file, or standard input if `path` is "-"."""
        # The parts of one trace or transcript can be anywhere in a file, so they are collected in
        # a temporary database and grouped at the end.
        with closing(sqlite3.connect("")) as self._parts:
            self._parts.execute("CREATE TABLE parts (kind, whole, line, body)")
            try:
                for line, record in _records(path):
                    with self._guarded(path, line):
                        self._take(record, path, line)
                    self._flush(_BATCH)
                rows = self._parts.execute("SELECT * FROM parts ORDER BY kind DESC, whole, rowid")
                for (kind, whole), group in groupby(rows, key=lambda row: row[:2]):
                    lines, parts = zip(
                        *((row[2], json.loads(row[3])) for row in group), strict=True
                    )
                    with self._guarded(path, lines[0]):
                        if kind == "trace":
                            self._add(self._lifted(self._scoped(run_of(list(parts)))))
                        else:
                            self._conversation(list(parts), [], whole or None)
                    self._flush(_BATCH)
            finally:
                self._flush(1)

    @contextmanager
    def _guarded(self, path: str, line: int) -> Iterator[None]:
        """Count and report an error that a bad record causes, so that the import goes on."""
        try:
            yield
        except (
            ValueError,
            TypeError,
            LookupError,
            AttributeError,
            RecursionError,
            OverflowError,
        ) as error:
            self.bad += 1
            if isinstance(error, ValidationError):
                first = error.errors()[0]
                self.report(path, line, f"{'.'.join(map(str, first['loc']))}: {first['msg']}")
            elif isinstance(error, ValueError):
                self.report(path, line, str(error))
            else:
                self.report(path, line, f"a field is missing or of the wrong type ({error!r})")

    def _take(self, record: Any, path: str, line: int) -> None:
        if isinstance(record, Exception):
            raise record
        if (
            isinstance(record, list)
            and record
            and all(map(is_message, record))
            and "message" not in record[0]
        ):
            self._conversation(record, [])
        elif isinstance(record, list) and record:
            for item in record:
                with self._guarded(path, line):
                    self._take(item, path, line)
        elif not isinstance(record, dict):
            raise ValueError("expected a JSON object")
        else:
            name, items = _recognised(record)
            for item in items:
                self._take_item(item, name, line)

    def _take_item(self, item: LogItem, name: str, line: int) -> None:
        self.formats.update([name] if name else [])
        if isinstance(item, Run):
            self._add(self._scoped(item))
        elif isinstance(item, LoggedChat):
            self._conversation(*item, named=bool(name))
        else:
            whole = item.whole or (f"line {line}" if item.kind == "trace" else "")
            row = (item.kind, whole, line, json.dumps(item.body))
            self._parts.execute("INSERT INTO parts VALUES (?, ?, ?, ?)", row)

    def _conversation(
        self,
        messages: list[Any],
        tools: list[dict[str, Any]],
        thread: str | None = None,
        *,
        named: bool = False,
    ) -> None:
        if not (runs := list(runs_in(messages, tools))):
            raise ValueError("the conversation has no reply from an assistant")
        self.formats.update([] if named else [layout_of(messages)])
        so_far = Thread()
        for run in self._threads.named([self._scoped(run) for run in runs], thread):
            so_far = so_far.then(Exchange.of(run))
            self._add(self._lifted(run, so_far))

    def _scoped(self, run: Run) -> Run:
        """Move a run to the importer's namespace, and give it the importer's tools."""
        if self._tools:
            if (known := self._catalogs.get(key := id(run.tools) if run.tools else 0)) is None:
                merged = {tool["name"]: tool for tool in (*run.tools, *self._tools)}
                offered = [merged[tool["name"]] for tool in run.tools] or self._tools
                known = self._catalogs[key] = (run.tools, offered)
            run = run.but(tools=known[1])
        if self.namespace is not None and self.namespace != run.namespace:
            scoped = hashlib.sha256(f"{self.namespace}/{run.id}".encode()).hexdigest()[:28]
            run = run.but(id=scoped, namespace=self.namespace)
        return run

    def _lifted(self, run: Run, thread: Thread | None = None) -> Run:
        """Add the plan that is reconstructed ("lifted") from the run's tool calls."""
        plan = lift(run, thread)
        return run.but(plan=plan, shape=shape_of(plan))

    def _add(self, run: Run) -> None:
        if self.score is not None:
            run = run.but(
                feedback=[*run.feedback, Feedback(id=f"import-{self.score}", score=self.score)]
            )
        # An exported run may hold stand-ins already, and they must not be replaced a second time.
        kept = run.privacy
        run = self.store._redact(
            run.but(
                privacy=self.privacy if kept == "full" or self.privacy == "metadata" else "full"
            )
        )
        run = run.but(privacy=kept) if run.privacy == "full" else run
        Run.model_validate_json(run.model_dump_json(exclude={"tools"}))
        self._batch.append(run)

    def _flush(self, least: int) -> None:
        if len(self._batch) >= least:
            batch, self._batch = self._batch, []
            written = self.store._write(batch, replace=False, unscored=True)
            self.imported += written
            self.known += len(batch) - written
            if self._tools and written < len(batch):
                self.redeclared += self.store._redeclare(batch)
            self._threads.written()


def read_runs(
    files: Sequence[str], tools: Sequence[dict[str, Any]], report: Callable[[str, int, str], None]
) -> list[Run]:
    """Return the runs that importing these files would store, each scored as right."""
    with tempfile.TemporaryDirectory() as folder:
        importer = Importer(store := Store(folder), report, score=1, tools=tools)
        for file in files:
            importer.read(file)
        runs = list(store.runs())
        store._database.engine.dispose()
    return runs


def _recognised(record: dict[str, Any]) -> tuple[str, Iterable[LogItem]]:
    for known in FORMATS:
        if (items := known.read(record)) is not None:
            return known.name, items
    raise ValueError(f"no known log format has the keys {', '.join(list(record)[:6]) or '(none)'}")


def _records(path: str) -> Iterator[tuple[int, Any]]:
    if Path(path).suffix.lower() != ".parquet":
        with open_text(path) as file:
            yield from documents(file)
        return
    try:
        from pyarrow.parquet import ParquetFile
    except ImportError as error:
        raise MissingExtraError("Reading Parquet", "train") from error
    rows = (row for batch in ParquetFile(path).iter_batches(_BATCH) for row in batch.to_pylist())
    yield from enumerate(map(jsonable, rows), 1)

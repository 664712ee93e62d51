"""Imports log files: builds the runs of each conversation, and writes them to a store."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import pairwise
from typing import Any

from lru import LRU

from bdi_plugin.errors import MissingExtraError
from bdi_plugin.logs.conversations import imported_score, runs_in
from bdi_plugin.logs.histories import last_opening
from bdi_plugin.logs.payloads import read_tools
from bdi_plugin.logs.reading import Fields, LogReader
from bdi_plugin.logs.sources import records_in
from bdi_plugin.logs.staging import Conversation, Place, Staging
from bdi_plugin.logs.summary import ImportSummary
from bdi_plugin.logs.threads import ThreadNamer, hashed_id
from bdi_plugin.logs.traces import Trace
from bdi_plugin.records.lifting import lift, shape_of
from bdi_plugin.records.run import Feedback, Privacy, Run
from bdi_plugin.records.thread import Exchange, Thread
from bdi_plugin.store.store import Store

Track = Callable[[Iterable[Any], str, int | None], Iterable[Any]]
"""Passes items through while it shows progress. It gets a title and, if known, their number."""

_BATCH = 200
_NO_FIELDS = Fields()


class Importer:
    """Imports log files into a store, and keeps count in `summary`.

    Args:
        store: The store to write to. If it is one agent's, the runs become that agent's.
        report: Called with the file, the line and the cause for each record that cannot be used.
            The line is 0 if the cause is the file's.
        namespace: The namespace to put the runs in, if not their own.
        score: A score to give every run that `fields` finds none for.
        privacy: The privacy mode to redact the runs under.
        tools: Tool declarations, which replace a record's own of the same names. Runs that are
            already stored get them too.
        fields: Where each record keeps its messages, score and thread.
    """

    def __init__(
        self,
        store: Store,
        report: Callable[[str, int, str], None],
        namespace: str | None = None,
        score: float | None = None,
        privacy: Privacy = "full",
        tools: Sequence[dict[str, Any]] = (),
        fields: Fields = _NO_FIELDS,
    ) -> None:
        self.store, self.summary, self.fields = store, ImportSummary(report), fields
        self.namespace, self.score, self.privacy = namespace, score, privacy
        self._batch: list[Run] = []
        self._tools = list(tools)
        self._catalogs: LRU[int, tuple[Any, list[dict[str, Any]]]] = LRU(256)
        self._threads = ThreadNamer(store, by_name=fields.thread is not None)

    def read(self, paths: Sequence[str], track: Track = lambda items, *_: items) -> None:
        """Import files together, since a conversation may span them. "-" is standard input."""
        with closing(Staging()) as staging:
            reader = LogReader(staging, self.summary, self.fields, self._add_exported)
            try:
                for path in dict.fromkeys(paths):
                    for line, record in track(self._records(path), f"Reading {path}", None):
                        reader.take(record, Place(path, line))
                        self._flush(_BATCH)
                reader.gather()
                for conversation in track(staging.latest(), "Importing", staging.conversations):
                    if conversation is None:
                        self.summary.repeated += 1
                        continue
                    with self.summary.guarded(conversation.place):
                        self._import(conversation, staging)
                    self._flush(_BATCH)
            finally:
                self._flush(1)

    def _records(self, path: str) -> Iterator[tuple[int, Any]]:
        line = 0
        try:
            for line, record in records_in(path):
                yield line, record
            if not line:
                self.summary.skip(f"file {path}, which holds no record")
        except MissingExtraError:
            raise
        # Each decompressor and each file format has errors of its own.
        except Exception as error:
            rest = f"what follows line {line} cannot be read: " if line else ""
            self.summary.refuse((path, 0), f"{rest}{error}")

    def _add_exported(self, run: Run, score: float | None) -> None:
        self._add([self._scored(self._scoped(run), score)])

    def _import(self, conversation: Conversation, staging: Staging) -> None:
        if conversation.call and conversation.call.fault:
            self.summary.skip(f"turn whose last model call {conversation.call.fault}")
            del conversation.messages[last_opening(conversation.messages) :]
            if not any(message.opens_turn for message in conversation.messages):
                return
        if not (runs := list(runs_in(conversation.messages, self.summary.skip))):
            raise ValueError("the conversation has no request with a reply from an assistant")
        tools, skipped = read_tools(conversation.tools)
        for one in skipped:
            self.summary.skip(one.what)
        runs = [run.but(tools=tools) for run in runs]
        score, earlier = conversation.score, Thread()
        if self.fields.score and score is None:
            self.summary.skip(f"score of a record with nothing at {self.fields.score}")
        if conversation.trace:
            runs, earlier = self._traced(runs, conversation, conversation.trace, staging)
            if score is not None and not self.fields.score:
                # A tracer's own score must not outrank a person's.
                given = [Feedback(id="imported", score=score, source="hook")]
                runs, score = [run.but(feedback=given) for run in runs], None
        else:
            runs = self._threads.named([self._scoped(run) for run in runs], conversation.thread)
        # A turn keeps the score of its own model call's record.
        own = conversation.call is not None
        runs = [run if own and run.feedback else self._scored(run, score) for run in runs]
        self._add(list(_lifted(runs, earlier)))

    def _traced(
        self, runs: list[Run], conversation: Conversation, trace: Trace, staging: Staging
    ) -> tuple[list[Run], Thread]:
        """Return the runs that happened in a trace, and the earlier turns that other traces had."""
        messages, history = conversation.messages, conversation.messages[: trace.opening]
        roles = [message.role for message in history if message.role != "system"]
        count = list(pairwise(roles)).count(("user", "assistant"))
        earlier, own = runs[:count], trace.completed(runs[count:], self.summary.skip)
        if not (own := [self._scoped(run) for run in own]):
            raise ValueError("the trace has no request with a reply from an assistant")
        before = staging.thread_before(history)
        thread = conversation.thread or before or own[0].id
        staging.end_thread(messages, thread)
        for _ in () if before else earlier:
            self.summary.skip("turn that a trace has only as history")
        exchanges = tuple(map(Exchange.of, earlier)) if before else ()
        return [run.but(thread=thread) for run in own], Thread(exchanges)

    def _scoped(self, run: Run) -> Run:
        """Move a run to the importer's namespace and agent, and give it the importer's tools."""
        if self._tools:
            if (known := self._catalogs.get(key := id(run.tools) if run.tools else 0)) is None:
                merged = {tool["name"]: tool for tool in (*run.tools, *self._tools)}
                offered = [merged[tool["name"]] for tool in run.tools] or self._tools
                known = self._catalogs[key] = (run.tools, offered)
            run = run.but(tools=known[1])
        if self.namespace is not None and self.namespace != run.namespace:
            run = run.but(id=hashed_id(f"{self.namespace}/{run.id}"), namespace=self.namespace)
        if (agent := self.store._agent) is not None and agent != run.agent:
            run = run.but(id=hashed_id(f"{agent}\0{run.id}"), agent=agent)
        return run

    def _scored(self, run: Run, score: float | None) -> Run:
        given = imported_score(self.score if score is None else score)
        return run.but(feedback=[*run.feedback, *given])

    def _add(self, runs: list[Run]) -> None:
        runs = [self._storable(run) for run in runs]
        self._batch += runs
        calls = sum(len(run.steps) for run in runs)
        if not self.summary.sample or (calls and not self.summary.calls):
            self.summary.sample = runs
        self.summary.calls += calls

    def _storable(self, run: Run) -> Run:
        """Redact a run, and make sure that it can be read back."""
        # An exported run may hold stand-ins already, and they must not be replaced a second time.
        kept = run.privacy
        run = self.store._redact(
            run.but(
                privacy=self.privacy if kept == "full" or self.privacy == "metadata" else "full"
            )
        )
        run = run.but(privacy=kept) if run.privacy == "full" else run
        Run.model_validate_json(run.model_dump_json(exclude={"tools"}))
        return run

    def _flush(self, least: int) -> None:
        if len(self._batch) >= least:
            batch, self._batch = self._batch, []
            written = self.store._write(batch, replace=False, unscored=True)
            self.summary.imported += written
            self.summary.known += len(batch) - written
            if self._tools and written < len(batch):
                self.summary.redeclared += self.store._redeclare(batch)
            self._threads.written()


def _lifted(runs: list[Run], thread: Thread) -> Iterator[Run]:
    """Add to each run the plan that is reconstructed ("lifted") from its tool calls."""
    for run in runs:
        thread = thread.then(Exchange.of(run))
        plan = lift(run, thread)
        yield run.but(plan=plan, shape=shape_of(plan))


@contextmanager
def scratch_store() -> Iterator[Store]:
    """Open a store that is deleted afterwards."""
    with tempfile.TemporaryDirectory() as folder:
        store = Store(folder)
        try:
            yield store
        finally:
            store._database.engine.dispose()


def read_runs(
    files: Sequence[str], tools: Sequence[dict[str, Any]], report: Callable[[str, int, str], None]
) -> list[Run]:
    """Return the runs that importing these files would store, each scored as right."""
    with scratch_store() as store:
        Importer(store, report, score=1, tools=tools).read(files)
        return list(store.runs())

"""Reads log files into conversations: finds each record's format, and gathers the fragments."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from bdi_plugin.logs.fields import first, loaded, mapping
from bdi_plugin.logs.formats import chat, message_lines
from bdi_plugin.logs.items import LogFragment, LoggedChat, LogItem
from bdi_plugin.logs.messages.reader import are_messages, layout_of, read_messages
from bdi_plugin.logs.messages.tags import tools_in_prompt
from bdi_plugin.logs.messages.types import Skipped
from bdi_plugin.logs.payloads import Request, find_request, with_system
from bdi_plugin.logs.staging import Conversation, Place, Staging
from bdi_plugin.logs.summary import ImportSummary
from bdi_plugin.logs.threads import MESSAGE_THREAD_FIELDS
from bdi_plugin.logs.traces import read_trace
from bdi_plugin.plugins.manager import make_manager
from bdi_plugin.records.run import Run

_NAMED_BY_LAYOUT = ("", chat.FORMAT.name, message_lines.FORMAT.name)


class Fields(NamedTuple):
    """The paths at which the user says that a record keeps its messages, score and thread."""

    messages: str | None = None
    score: str | None = None
    thread: str | None = None


class LogReader:
    """Stages the conversations in records. A run that is already whole goes to `add_run`."""

    def __init__(
        self,
        staging: Staging,
        summary: ImportSummary,
        fields: Fields,
        add_run: Callable[[Run, float | None], None],
    ) -> None:
        self.staging, self.summary, self.fields, self.add_run = staging, summary, fields, add_run
        offers = make_manager(["bdi_plugin.logs.formats"]).hook.bdi_log_formats()
        self._readers = [pair for offer in offers for pair in offer.items()]

    def take(self, record: Any, place: Place) -> None:
        with self.summary.guarded(place):
            if isinstance(record, Exception):
                raise record
            if isinstance(record, Skipped):
                self.summary.skip(record.what)
            elif _is_conversation(record, self.fields.thread) and not self.fields.messages:
                self._stage(LoggedChat(record), "", place)
            elif isinstance(record, list) and record:
                for item in record:
                    self.take(item, place)
            elif not isinstance(record, dict):
                raise ValueError("expected a JSON object")
            elif found := self._recognised(record):
                self._take_items(record, *found, place)
            elif page := self._page(record):
                self.take(page, place)
            elif self.fields.messages:
                raise ValueError(f"the record has no list of messages at {self.fields.messages}")
            else:
                keys = ", ".join(list(record)[:6]) or "(none)"
                raise ValueError(f"no known log format has the keys {keys}")

    def gather(self) -> None:
        """Stage the traces and transcripts, once all their fragments have been taken."""
        for place, fragments in self.staging.wholes():
            with self.summary.guarded(place):
                bodies = [fragment.body for fragment in fragments]
                thread = next((f.thread for f in fragments if f.thread), None)
                score = next((f.score for f in fragments if f.score is not None), None)
                if fragments[0].kind == "conversation":
                    self._stage(
                        LoggedChat(message_lines.in_order(bodies), None, thread, score), "", place
                    )
                else:
                    messages, tools, trace = read_trace(fragments[0].whole, bodies)
                    self.staging.add(
                        Conversation(place, messages, tools, thread, score, trace=trace)
                    )

    def _recognised(self, record: dict[str, Any]) -> tuple[str, Iterable[Any]] | None:
        if path := self.fields.messages:
            found, holder = loaded(_field(record, path)), _field(record, path.rpartition(".")[0])
            body = mapping(holder) or record
            listed = isinstance(found, list) and found
            request = (
                Request(with_system(found, body), body) if listed else find_request(mapping(found))
            )
            return request and ("", chat.read_chat(record, request))
        readings = ((name, read(record)) for name, read in self._readers)
        return next(((name, items) for name, items in readings if items is not None), None)

    def _page(self, record: dict[str, Any]) -> list[Any]:
        """Return the records that an API's response wraps, as in `{"data": […]}`."""
        lists = [value for value in record.values() if isinstance(value, list) and value]
        lists += [[value] for value in record.values() if isinstance(value, dict)]
        return [item for items in lists if any(map(self._is_record, items[:20])) for item in items]

    def _is_record(self, item: Any) -> bool:
        if isinstance(item, dict):
            return bool(self._recognised(item) or self._page(item))
        return _is_conversation(item)

    def _take_items(
        self, record: dict[str, Any], name: str, items: Iterable[Any], place: Place
    ) -> None:
        stated = self._stated(record)
        for item in items:
            if isinstance(item, dict):
                self._take_items(record, name, _plugin_items(item, name), place)
                continue
            if isinstance(item, Skipped):
                self.summary.skip(item.what)
                continue
            self.summary.formats.update([] if name in _NAMED_BY_LAYOUT else [name])
            if isinstance(item, Run):
                run = item.but(thread=stated.get("thread", item.thread))
                self.add_run(run, stated.get("score"))
            elif isinstance(item, LoggedChat):
                if self.fields.thread and "thread" not in stated:
                    self.summary.skip(f"thread of a record with nothing at {self.fields.thread}")
                if not self.fields.score and "reward" in record:
                    self.summary.skip("reward field, which --score-field reward would read")
                self._stage(item._replace(**stated), name, place)
            else:
                self._stage_fragment(item._replace(**stated), place)

    def _stated(self, record: dict[str, Any]) -> dict[str, Any]:
        """Return the score and the thread at the user's paths, if the record has them."""
        score, thread = (_field(record, path) for path in (self.fields.score, self.fields.thread))
        stated: dict[str, Any] = {} if thread in (None, "") else {"thread": str(thread)}
        if score not in (None, ""):
            with suppress(ValueError, TypeError):
                stated["score"] = float(loaded(score.lower()) if isinstance(score, str) else score)
            if not 0 <= stated.get("score", -1) <= 1:
                raise ValueError(f"{self.fields.score} is {score!r}, but a score is from 0 to 1")
        return stated

    def _stage(self, logged: LoggedChat, name: str, place: Place) -> None:
        if not (messages := read_messages(logged.messages)):
            raise ValueError("the conversation has no messages")
        self.summary.formats.update(
            [layout_of(logged.messages)] if name in _NAMED_BY_LAYOUT else []
        )
        last = messages[-1]
        last.time = last.time or logged.time
        if logged.call and last.role == "assistant":
            last.usage = last.usage if any(last.usage) else logged.call.usage
            last.model = last.model or logged.call.model
        system = messages[0].text if messages[0].role == "system" else ""
        tools, thread = logged.tools or tools_in_prompt(system), logged.thread
        scope = thread if thread and self.fields.thread else ""
        self.staging.add(
            Conversation(place, messages, tools, thread, logged.score, logged.call, scope=scope)
        )

    def _stage_fragment(self, fragment: LogFragment, place: Place) -> None:
        # A trace may be spread over several files, but a transcript is one file's.
        if fragment.kind == "conversation":
            whole = f"transcript {place.file} {fragment.thread}"
        else:
            whole = f"trace {fragment.whole or place}"
        self.staging.add_fragment(whole, place, fragment)


def _plugin_items(record: dict[str, Any], name: str) -> Iterable[LogItem]:
    if (items := chat.FORMAT.read(record)) is None:
        raise ValueError(f"the log format {name} returned a conversation with no messages")
    score = record.get("score")
    return [i._replace(score=score) if isinstance(i, LoggedChat) else i for i in items]


def _is_conversation(record: Any, thread: str | None = None) -> bool:
    """Return whether a list is one conversation, and not messages that each name their own."""
    if not are_messages(record):
        return False
    keys = [thread] if thread else MESSAGE_THREAD_FIELDS
    named = {str(first(mapping(item), *keys)) for item in record} - {"None"}
    return (len(named) < 2 or "parts" in record[0]) and "message" not in record[0]


def _field(record: dict[str, Any], path: str | None) -> Any:
    """Return the value at a path of the user's, which may be written as in `$.turns[0].log`."""
    if not path:
        return None
    dotted = re.sub(r"\[(-?\d+)]", r".\1", path).lstrip("$.")
    return first(record, path, dotted, path.lower())

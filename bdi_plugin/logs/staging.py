"""Holds what has been read in a temporary database, until every file has been seen.

The spans of a trace, and the records that repeat a growing conversation, can be anywhere in the
files and in any order. Keeping them on disk is what keeps an import's memory constant.
"""

import hashlib
import json
import pickle
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from bdi_plugin.logs.histories import gists, last_opening, shortens
from bdi_plugin.logs.items import LogFragment, ModelCall
from bdi_plugin.logs.messages.types import LoggedMessage
from bdi_plugin.logs.traces import Trace

_TABLES = """
CREATE TABLE fragments (whole, body);
CREATE TABLE conversations (start, digest, partial, attempt, response, body);
CREATE TABLE later_turns (time, body);
CREATE TABLE answered (digest PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE endings (ending, conversation);
CREATE INDEX by_ending ON endings (ending);
CREATE TABLE waiting (previous, body);
CREATE INDEX by_previous ON waiting (previous);
CREATE TABLE continued (digest PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE replies (digest PRIMARY KEY, time, input, output, model) WITHOUT ROWID;
CREATE TABLE scores (digest PRIMARY KEY, score) WITHOUT ROWID;
CREATE TABLE thread_ends (digest, thread);
CREATE INDEX by_end ON thread_ends (digest);
"""


class Place(NamedTuple):
    file: str
    line: int


@dataclass
class Conversation:
    """The messages of one record, trace or transcript, with what was logged beside them."""

    place: Place
    messages: list[LoggedMessage]
    tools: Any
    thread: str | None = None
    score: float | None = None
    call: ModelCall | None = None
    trace: Trace | None = None
    scope: str = ""
    """The thread that the user's own field names. Records of different ones are never joined."""


class Staging:
    """The fragments and conversations of one import."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.executescript(_TABLES)
        self.conversations = 0

    def close(self) -> None:
        self._db.close()

    def add_fragment(self, whole: str, place: Place, fragment: LogFragment) -> None:
        row = (ascii(whole), pickle.dumps((place, fragment)))
        self._db.execute("INSERT INTO fragments VALUES (?, ?)", row)

    def wholes(self) -> Iterator[tuple[Place, list[LogFragment]]]:
        """Yield the fragments of each trace or transcript, with the place of the first."""
        self._db.execute("CREATE INDEX by_whole ON fragments (whole)")
        rows = self._db.execute("SELECT whole, body FROM fragments ORDER BY whole, rowid")
        for _, group in groupby(rows, key=lambda row: row[0]):
            places, fragments = zip(*(pickle.loads(body) for _, body in group), strict=True)
            yield places[0], list(fragments)

    def add(self, conversation: Conversation) -> None:
        if conversation.call and conversation.call.previous:
            row = (conversation.call.previous, pickle.dumps(conversation))
            self._db.execute("INSERT INTO waiting VALUES (?, ?)", row)
        elif conversation.call and sum(said.opens_turn for said in conversation.messages) > 1:
            timed = (conversation.messages[-1].time, pickle.dumps(conversation))
            self._db.execute("INSERT INTO later_turns VALUES (?, ?)", timed)
        else:
            self._insert(conversation)
        self.conversations += 1

    def _insert(self, conversation: Conversation, as_logged: bytes | None = None) -> None:
        """Add a conversation. `as_logged` is its digest from before its history was restored."""
        call, trace, last = conversation.call, conversation.trace, conversation.messages[-1]
        *earlier, digest = _digests(conversation.messages, conversation.scope)
        unfinished = not last.is_answer
        # A trace is a run of its own, so only one that continues the same turn can replace it.
        partial = (trace.lone_call and unfinished) if trace else (unfinished or call is not None)
        rows = [(one,) for one in earlier if one != digest]
        self._db.executemany("INSERT OR IGNORE INTO continued VALUES (?)", rows)
        if partial:
            reply = (digest, trace.start if trace else last.time, *last.usage, last.model)
            self._db.execute("INSERT OR IGNORE INTO replies VALUES (?, ?, ?, ?, ?)", reply)
        if call and conversation.score is not None:
            self._db.execute("REPLACE INTO scores VALUES (?, ?)", (digest, conversation.score))
        start, response = trace.start if trace else 0, call.id if call else ""
        asked = [*earlier, digest][last_opening(conversation.messages)] if call else None
        attempt = asked if unfinished else None
        row = (start, digest, partial, attempt, response, pickle.dumps(conversation))
        at = self._db.execute("INSERT INTO conversations VALUES (?, ?, ?, ?, ?, ?)", row).lastrowid
        if call and not unfinished:
            self._db.execute("INSERT OR IGNORE INTO answered VALUES (?)", (asked,))
            endings = (as_logged or digest, _ending(conversation.messages, conversation.scope))
            self._db.executemany("INSERT INTO endings VALUES (?, ?)", [(e, at) for e in endings])

    def latest(self) -> Iterator[Conversation | None]:
        """Yield each conversation, or None in place of one that a longer one repeats."""
        self._restore_histories()
        self._join_responses()
        self._db.execute("CREATE INDEX by_start ON conversations (start)")
        repeated = "partial AND digest IN continued OR attempt IN answered"
        query = f"SELECT CASE WHEN {repeated} THEN NULL ELSE body END FROM conversations"
        for (body,) in self._db.execute(f"{query} ORDER BY start, rowid"):
            yield body and self._with_replies(pickle.loads(body))

    def _restore_histories(self) -> None:
        """Give each model call the earlier turns as the records of their own calls have them."""
        for (body,) in self._db.execute("SELECT body FROM later_turns ORDER BY time, rowid"):
            later = pickle.loads(body)
            at, digests = last_opening(later.messages), _digests(later.messages, later.scope)
            history = later.messages[:at]
            endings = (digests[at - 1], _ending(history, later.scope))
            found = (messages for ending in endings for messages in self._ending_in(ending))
            if whole := next((one for one in found if shortens(gists(history), gists(one))), None):
                system = [said for said in history if said.role == "system"]
                spoken = [said for said in whole if said.role != "system"]
                later.messages = [*system, *spoken, *later.messages[at:]]
            self._insert(later, digests[-1])

    def _ending_in(self, ending: bytes) -> Iterator[list[LoggedMessage]]:
        """Yield the messages of the latest few model calls with this digest or last turn."""
        query = """SELECT body FROM endings JOIN conversations ON conversations.rowid = conversation
            WHERE ending = ? ORDER BY endings.rowid DESC LIMIT 50"""
        for (body,) in self._db.execute(query, (ending,)):
            yield pickle.loads(body).messages

    def _join_responses(self) -> None:
        """Put the messages that a request names by `previous_response_id` in front of its own."""
        done = 0
        ready = """SELECT rowid, body FROM conversations WHERE rowid > ?
            AND EXISTS (SELECT 1 FROM waiting WHERE previous = response) ORDER BY rowid LIMIT 1"""
        while row := self._db.execute(ready, (done,)).fetchone():
            done, earlier = row[0], pickle.loads(row[1])
            taken = "DELETE FROM waiting WHERE previous = ? RETURNING body"
            for (body,) in self._db.execute(taken, (earlier.call.id,)).fetchall():
                later = pickle.loads(body)
                own = [m for m in later.messages if m.role == "system"]
                kept = [m for m in earlier.messages if not (own and m.role == "system")]
                later.messages, later.tools = kept + later.messages, later.tools or earlier.tools
                self._insert(later)
        for (body,) in self._db.execute("SELECT body FROM waiting"):
            self._insert(pickle.loads(body))

    def _with_replies(self, conversation: Conversation) -> Conversation:
        """Give each reply the time, usage and score from the record of the call that made it."""
        query = """SELECT time, input, output, model, score
            FROM replies LEFT JOIN scores USING (digest) WHERE digest = ?"""
        logged = conversation.messages if conversation.call or conversation.trace else []
        for said, digest in zip(logged, _digests(logged, conversation.scope), strict=True):
            if said.role == "assistant" and (row := self._db.execute(query, (digest,)).fetchone()):
                said.time, said.model = said.time or row[0], said.model or row[3]
                said.usage = said.usage if any(said.usage) else row[1:3]
                said.score = row[4]
        return conversation

    def thread_before(self, history: list[LoggedMessage]) -> str | None:
        """Return the thread that ends with these messages. It is given to only one continuation."""
        query = """DELETE FROM thread_ends WHERE rowid =
            (SELECT min(rowid) FROM thread_ends WHERE digest = ?) RETURNING thread"""
        rows = self._db.execute(query, _digests(history)[-1:]).fetchall() if history else []
        return json.loads(rows[0][0]) if rows else None

    def end_thread(self, messages: list[LoggedMessage], thread: str) -> None:
        row = (_digests(messages)[-1], json.dumps(thread))
        self._db.execute("INSERT INTO thread_ends VALUES (?, ?)", row)


def _ending(messages: list[LoggedMessage], scope: str) -> bytes:
    """Hash the last request and its answer."""
    said = [(gist.request, gist.answer) for gist in gists(messages[last_opening(messages) :])]
    return hashlib.blake2b(ascii((scope, said)).encode(), digest_size=12).digest()


def _digests(messages: list[LoggedMessage], scope: str = "") -> list[bytes]:
    """Hash the conversation up to each message, leaving out what a repeat of it may change."""
    hasher, digests = hashlib.blake2b(ascii(scope).encode(), digest_size=12), []
    for said in messages:
        if said.role not in ("system", ""):
            calls = [(call.id, call.name, call.args) for call in said.calls]
            facts = [said.role, calls or said.text.strip(), [r.value for r in said.results]]
            hasher.update(json.dumps(facts, sort_keys=True).encode())
        digests.append(hasher.digest())
    return digests

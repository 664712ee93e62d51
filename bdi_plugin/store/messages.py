"""Stores each long message of a conversation once, however many runs and prompts repeat it.

Only the runs of one conversation share messages, so forgetting a run reads few others.
"""

import hashlib
import json
from base64 import b64encode
from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import sqlalchemy as sa

from bdi_plugin.records.run import Message, Run
from bdi_plugin.store import tables

_SHORTEST = 48
_MOST_LISTED = 1_000
_HISTORY = "history"
_MESSAGE = tables.messages.c


class Packed(NamedTuple):
    """A run's instructions, history and prompts, apart from their long texts."""

    conversation: str
    outline: list[Any]
    """The lists of messages: the instructions, the history, and then each turn's prompt.

    A message is a role and a text, or a role, None and a text's hash. In a prompt, `_HISTORY`
    stands for the whole history.
    """
    texts: dict[str, str]


def short_hash(*parts: str) -> str:
    whole = "\0".join(parts).encode(errors="surrogatepass")
    return b64encode(hashlib.sha256(whole).digest()[:12]).decode()


def pack(run: Run) -> Packed | None:
    """Take the long texts out of a run, or return None if it repeats none or is to be replaced."""
    if not run.finished or not (run.history or sum(bool(turn.prompt) for turn in run.turns) > 1):
        return None
    texts: dict[str, str] = {}

    def entries(messages: list[Message]) -> list[Any]:
        return [entry(message.role, message.content) for message in messages]

    def entry(role: str, text: str) -> list[str | None]:
        if len(text) < _SHORTEST:
            return [role, text]
        texts[key := short_hash(text)] = text
        return [role, None, key]

    def prompt(messages: list[Message]) -> list[Any]:
        end = 1 + len(run.history)
        if run.history and messages[1:end] == run.history:
            return [*entries(messages[:1]), _HISTORY, *entries(messages[end:])]
        return entries(messages)

    prompts = [prompt(turn.prompt) for turn in run.turns]
    outline = [[entry("system", run.instructions)], entries(run.history), *prompts]
    return Packed(_conversation(run), outline, texts)


def _conversation(run: Run) -> str:
    if run.thread is not None:
        return short_hash(run.namespace, run.thread)
    # With no thread, the pair of messages with the least hash names the conversation. Unlike the
    # first pair, it stays the same for many turns after the history has begun to slide.
    pairs = pairwise(message.content for message in run.history)
    return min((short_hash(run.namespace, *pair) for pair in pairs), default=short_hash(run.id))


def unpack(record: dict[str, Any], outline: list[Any], texts: Mapping[str, str]) -> None:
    """Put the instructions, history and prompts back into a run's JSON."""

    def messages(entries: list[Any]) -> Iterator[dict[str, str]]:
        for entry in entries:
            if entry == _HISTORY:
                yield from record["history"]
            else:
                # A text is missing only if the run is forgotten while it is being read.
                text = texts.get(entry[2], "") if entry[1] is None else entry[1]
                yield {"role": entry[0], "content": text}

    instructions, history, *prompts = outline
    record["instructions"] = next(messages(instructions))["content"]
    record["history"] = list(messages(history))
    for turn, prompt in zip(record["turns"], prompts, strict=True):
        turn["prompt"] = list(messages(prompt))


def hashes_in(outline: list[Any]) -> set[str]:
    """Return the hashes of the texts that an outline refers to."""
    return {entry[2] for entries in outline for entry in entries if entry[1] is None}


def read_texts(
    connection: sa.Connection, conversation: str, hashes: Collection[str]
) -> dict[str, str]:
    """Return at least the given texts of a conversation, by hash."""
    found = _select(connection, "hash, body", conversation, hashes)
    return {key: json.loads(body) for key, body in found}


def missing_rows(
    connection: sa.Connection, conversation: str, texts: Mapping[str, str]
) -> list[dict[str, str]]:
    """Return a row of the table for each of these texts that the conversation does not have."""
    stored = {key for (key,) in _select(connection, "hash", conversation, texts)}
    return [
        {"conversation": conversation, "hash": key, "body": json.dumps(text, ensure_ascii=False)}
        for key, text in sorted(texts.items())
        if key not in stored
    ]


def delete_unused(connection: sa.Connection, conversation: str) -> None:
    """Delete the texts of a conversation that none of its runs refers to."""
    unused = {key for (key,) in _select(connection, "hash", conversation, ())}
    bodies = sa.select(tables.runs.c.body).where(tables.runs.c.conversation == conversation)
    for body in connection.scalars(bodies):
        unused -= hashes_in(json.loads(body).get("messages", []))
    if unused:
        one = sa.delete(tables.messages).where(
            _MESSAGE.conversation == conversation, _MESSAGE.hash == sa.bindparam("key")
        )
        connection.execute(one, [{"key": key} for key in unused])


def _select(
    connection: sa.Connection, columns: str, conversation: str, hashes: Collection[str]
) -> Any:
    """Read a conversation's rows for these hashes, or all its rows if there are none or many."""
    mark = "?" if connection.dialect.name == "sqlite" else "%s"
    listed = tuple(hashes) if len(hashes) < _MOST_LISTED else ()
    query = f"SELECT {columns} FROM bdi_messages WHERE conversation = {mark}"
    if listed:
        query += f" AND hash IN ({', '.join([mark] * len(listed))})"
    return connection.exec_driver_sql(query, (conversation, *listed)).all()

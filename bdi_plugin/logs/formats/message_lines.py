"""Files with one message in each record, as coding agents and tables of messages have them."""

from typing import Any

from bdi_plugin.logs.fields import first, timestamp
from bdi_plugin.logs.items import LogFormat, LogFragment, LogItem
from bdi_plugin.logs.messages.reader import is_message
from bdi_plugin.logs.messages.types import Skipped
from bdi_plugin.logs.threads import MESSAGE_THREAD_FIELDS

_NOISE = ("summary", "file-history-snapshot", "queue-operation", "progress", "attachment")


def _read(record: dict[str, Any]) -> list[LogItem] | None:
    thread = first(record, *MESSAGE_THREAD_FIELDS)
    message = next(
        (m for m in (record.get("message"), record.get("payload")) if is_message(m)), None
    )
    if message is None:
        if record.get("type") in _NOISE or ("sessionId" in record and "type" in record):
            return [Skipped(f"record of type {record['type']}")]
        if not is_message(record) and not {"role", "content"} <= record.keys():
            return None
    elif record.get("isMeta") or record.get("isSidechain"):
        return [Skipped("message of the harness or of a subagent")]
    body = {"timestamp": first(record, "timestamp", "created_at"), **(message or record)}
    name = None if thread in (None, "") else str(thread)
    return [LogFragment("conversation", name or "", body, name)]


def in_order(messages: list[Any]) -> list[Any]:
    """Sort messages by time if each has one, since a table may be exported newest first."""
    times = [timestamp(message.get("timestamp")) for message in messages]
    if not all(times):
        return messages
    places = range(len(messages))[:: -1 if times[0] > times[-1] else 1]
    return [messages[at] for at in sorted(places, key=times.__getitem__)]


FORMAT = LogFormat("message lines", _read)

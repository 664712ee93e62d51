"""Files with one message in each record, as coding agents and tables of messages have them."""

from typing import Any

from bdi_plugin.logs.fields import first
from bdi_plugin.logs.items import LogFormat, LogFragment, LogItem
from bdi_plugin.logs.messages.reader import is_message
from bdi_plugin.logs.messages.types import Skipped
from bdi_plugin.logs.threads import THREAD_FIELDS

_NOISE = ("summary", "file-history-snapshot", "queue-operation", "progress", "attachment")


def _read(record: dict[str, Any]) -> list[LogItem] | None:
    thread = first(record, "sessionId", *THREAD_FIELDS)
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


FORMAT = LogFormat("message lines", _read)

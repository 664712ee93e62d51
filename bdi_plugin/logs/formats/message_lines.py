"""Files with one message in each record, as coding agents write them."""

from typing import Any

from bdi_plugin.logs.items import LogFormat, LogFragment
from bdi_plugin.logs.messages import TIME, is_message
from bdi_plugin.logs.spans import timestamp

_NOISE = {"summary", "file-history-snapshot", "queue-operation", "progress", "attachment"}


def _read(record: dict[str, Any]) -> list[LogFragment] | None:
    if is_message(record.get("message")):
        if record.get("isMeta") or record.get("isSidechain"):
            return []
        message = {**record["message"], TIME: timestamp(record.get("timestamp"))}
        return [LogFragment("conversation", str(record.get("sessionId") or ""), message)]
    if "sessionId" in record or record.get("type") in _NOISE:
        return []
    return [LogFragment("conversation", "", record)] if is_message(record) else None


FORMAT = LogFormat("", _read)

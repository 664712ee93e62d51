"""Records that hold a whole conversation, or a provider's request with its response."""

from typing import Any

from bdi_plugin.logs.conversations import messages_in, tools_in
from bdi_plugin.logs.items import LogFormat, LoggedChat
from bdi_plugin.logs.threads import thread_in


def _read(record: dict[str, Any]) -> list[LoggedChat] | None:
    if (messages := messages_in(record)) is None:
        return None
    return [LoggedChat(messages, tools_in(record), thread_in(record))]


FORMAT = LogFormat("", _read)

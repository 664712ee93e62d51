"""Records that hold a whole conversation, or a provider's request with its response."""

import re
from collections.abc import Iterator
from typing import Any

from bdi_plugin.logs.fields import first, loaded, mapping, timestamp
from bdi_plugin.logs.items import LogFormat, LoggedChat, LogItem, ModelCall
from bdi_plugin.logs.messages.reader import is_message, read_messages, usage_in
from bdi_plugin.logs.messages.types import Skipped
from bdi_plugin.logs.payloads import (
    Request,
    find_request,
    find_response,
    find_tools,
    joined,
    response_keys,
)
from bdi_plugin.logs.threads import thread_in

_TIMES = ("timestamp", "created_at", "startTime", "start_time", "request_created_at", "created")
_ERRORS = ("error", "error_str", "exception", "errorCode", "response.error", "response.body.error")
_STATUSES = ("status", "status_code", "statusCode", "response_status", "response.status_code")
_FAILED = re.compile(r"[45]\d\d|fail\w*|error", re.I)
_STREAM_KEYS = {"choices", "candidates", "messageStart"}


def _read(record: dict[str, Any]) -> Iterator[LogItem] | None:
    if "messages" not in record and (is_message(record) or is_message(record.get("message"))):
        return None
    # An object of conversations by their ids is a page of records.
    pages = (find_request(mapping(value)) for value in record.values())
    if len(record) > 1 and not response_keys(record) and all(pages):
        return None
    request = find_request(record)
    if request is None and isinstance(given := loaded(record.get("messages")), list) and given:
        request = Request(given, record)
    if request is None and (whole := find_response(record)) and len(whole.messages) > 1:
        request = Request(whole.messages, whole.body)
    return request and read_chat(record, request)


def read_chat(record: dict[str, Any], request: Request) -> Iterator[LogItem]:
    """Yield the conversation of a request, with the reply and the tools that its record holds."""
    messages, call = request.messages, None
    reply = next((loaded(record[key]) for key in response_keys(record) if record[key]), None)
    response, ending = find_response(record), read_messages(messages[-1:])
    if response and ending and ending[-1].is_answer:
        # The messages are complete. Only a provider's own response can add to a prefilled answer.
        if read_messages(response.messages)[-1].text == ending[-1].text:
            response = None
        elif record.keys().isdisjoint(("response", "choices", "output")):
            response = None
            yield Skipped("reply beside a conversation that already ends with one")
    waits = bool(ending) and ending[-1].role in ("user", "tool")
    if waits and (fault := _fault(record, answered=bool(response))):
        call = ModelCall(previous=str(request.body.get("previous_response_id") or ""), fault=fault)
    elif response:
        messages, body = joined(messages, response.messages), response.body
        previous = str(request.body.get("previous_response_id") or "")
        model = str(first(body, "model", "modelVersion") or request.body.get("model") or "")
        call = ModelCall(str(body.get("id") or ""), previous, usage_in(body), model)
    elif reply and waits:
        call = ModelCall()
        if isinstance(reply, str):
            messages = [*messages, {"role": "assistant", "content": reply}]
        else:
            yield Skipped("response that holds no message")
    tools = find_tools(request.body) or find_tools(record)
    time = timestamp(first(record, *_TIMES))
    yield LoggedChat(messages, tools, thread_in(record), time=time, call=call)


def _fault(record: dict[str, Any], *, answered: bool) -> str:
    """Say why a model call's record has no reply to read, if it failed or holds a raw stream."""
    replies = [loaded(record[key]) for key in response_keys(record)]
    inner = (first(mapping(reply), "body", "outputBodyJson") for reply in replies)
    if any(map(_is_stream, [*replies, *inner])):
        return "is logged as a raw stream"
    statuses = (str(first(record, path)) for path in _STATUSES)
    failed = any(first(record, path) for path in _ERRORS) or any(map(_FAILED.fullmatch, statuses))
    return "failed" if failed and replies and not answered else ""


def _is_stream(reply: Any) -> bool:
    if isinstance(reply, str):
        return re.match(r"\s*(?:event: ?\S+\s+)?data: ?{", reply) is not None
    opening = mapping(reply[0]) if isinstance(reply, list) and reply else {}
    return opening.get("type") == "message_start" or not _STREAM_KEYS.isdisjoint(opening)


FORMAT = LogFormat("messages", _read)

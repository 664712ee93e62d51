"""Cuts a conversation into runs, one for each request, and pairs its calls with their results."""

import hashlib
import json
import time
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

from bdi_plugin.catalog.sources import read_tool
from bdi_plugin.logs.messages import LoggedMessage, LoggedResult, loaded, read_message, text_in
from bdi_plugin.plain_data import reports_failure
from bdi_plugin.plans.values import as_text
from bdi_plugin.prompts import MOST_MESSAGES, past_call, past_result
from bdi_plugin.records.run import Call, Message, Run, Turn


def messages_in(record: dict[str, Any]) -> list[Any] | None:
    """Return the messages of a conversation or a request-response record, or else None."""
    request = _inner(record, "request", "body")
    response = _inner(record, "response", "body")
    given = next(
        (loaded(request[key]) for key in ("messages", "input", "items") if key in request), None
    )
    if isinstance(given, str) and "output" in response:
        given = [{"role": "user", "content": given}]
    if not isinstance(given, list):
        return None
    system = request.get("system") or request.get("instructions")
    replies = [choice["message"] for choice in response.get("choices", ())[:1]]
    replies += response["output"] if isinstance(response.get("output"), list) else []
    replies += [response] if response is not record and response.get("role") else []
    return [*([{"role": "system", "content": text_in(system)}] if system else []), *given, *replies]


def _inner(record: dict[str, Any], *keys: str) -> dict[str, Any]:
    """Unwrap a request or a response, which gateways and batch files nest up to two deep."""
    for key in keys:
        record = record[key] if isinstance(record.get(key), dict) else record
    return record


def tools_in(record: dict[str, Any]) -> list[dict[str, Any]]:
    request = _inner(record, "request", "body")
    return _tools(json.dumps(loaded(request.get("tools") or request.get("functions")) or []))


@lru_cache(maxsize=64)
def _tools(text: str) -> list[dict[str, Any]]:
    """Parse a JSON list of tools, skipping those that the provider runs, which have no schema."""
    tools = {}
    for given in json.loads(text):
        try:
            tool = read_tool(given, {})
        except ValueError:
            continue
        tools[tool.name] = tool.to_dict()
    return list(tools.values())


def runs_in(given: Sequence[Any], tools: list[dict[str, Any]]) -> Iterator[Run]:
    """Yield one run for each user request that the assistant replied to.

    A run's id is a hash of the conversation up to the run's end, so the same conversation gets the
    same ids in any log format.
    """
    messages = _merged(
        [part for said in map(read_message, given) if said for part in _split_off_request(said)]
    )
    instructions = "\n\n".join(m.text for m in messages if m.role == "system")
    messages = [message for message in messages if message.role != "system"]
    starts = [at for at, m in enumerate(messages) if m.role == "user" and not m.results]
    if not starts:
        raise ValueError("the conversation has no message from a user")
    history: list[Message] = []
    hasher = hashlib.sha256(instructions.encode())
    created = 0.0
    for start, end in zip(starts, [*starts[1:], len(messages)], strict=True):
        request, replies = messages[start].text, messages[start + 1 : end]
        calls = _calls(replies)
        spoken = [reply for reply in replies if reply.role == "assistant"]
        answer = spoken[-1].text if spoken and not spoken[-1].calls else ""
        facts = [request, answer, [[c.tool, c.args, c.result, c.status] for c in calls]]
        hasher.update(json.dumps(facts, sort_keys=True).encode())
        if spoken:
            failed = calls[-1].error if calls and calls[-1].status == "error" else None
            # Runs are read back in time order, so a turn must not be older than the one before it.
            created = max(created, messages[start].time or time.time())
            yield Run(
                id=hasher.hexdigest()[:28],
                created=created,
                mode="import",
                status="failed" if failed else "completed",
                error=failed,
                request=request,
                history=history[-MOST_MESSAGES:],
                instructions=instructions,
                turns=[
                    Turn(
                        kind="host",
                        output=m.text,
                        model=m.model,
                        input_tokens=m.usage[0],
                        output_tokens=m.usage[1],
                    )
                    for m in spoken
                ],
                steps=[_as_reported(call) for call in calls],
                answer=answer,
            ).but(tools=tools)
        lines = []
        for wave in (list(same) for _, same in groupby(calls, lambda call: call.wave)):
            lines += [past_call(call.tool, call.args) for call in wave]
            lines += [past_result(call.error or as_text(call.result)) for call in wave]
        history.append(Message(role="user", content=request))
        if spoken:
            history.append(Message(role="assistant", content="\n".join([*lines, answer]).strip()))


def _as_reported(call: Call) -> Call:
    """Mark a call as failed if its result reads "Error: ...". Most formats have no error field."""
    if isinstance(call.result, str) and reports_failure(call.result):
        return call.but(status="error", error=call.result[:4000], result=None)
    return call


def _split_off_request(said: LoggedMessage) -> list[LoggedMessage]:
    """Split a user message that holds both tool results and text into two messages.

    Text that starts with `<` or `[` is taken to come from an agent harness, and is not a request.
    """
    if (
        said.role == "user"
        and said.results
        and said.text.strip()
        and said.text.lstrip()[0] not in "<["
    ):
        return [
            LoggedMessage("tool", results=said.results),
            LoggedMessage("user", said.text, time=said.time),
        ]
    return [said]


def _merged(messages: list[LoggedMessage]) -> list[LoggedMessage]:
    """Join the parts of one reply or request, which some formats log as separate messages."""
    merged: list[LoggedMessage] = []
    for said in messages:
        last = merged[-1] if merged else None
        if (
            last
            and last.role == said.role in ("assistant", "user")
            and not (last.results or said.results)
        ):
            last.text = "\n".join(filter(None, [last.text, said.text]))
            last.calls += said.calls
            last.usage = said.usage if any(said.usage) else last.usage
        elif said.id and (
            same_reply := next((m for m in merged[-8:] if m.id == said.id and m.calls), None)
        ):
            same_reply.calls += said.calls
        else:
            merged.append(said)
    return merged


def _calls(replies: list[LoggedMessage]) -> list[Call]:
    """Return the tool calls in the replies to one request, each paired with its result."""
    calls: list[Call] = []
    latest = 0
    for wave, said in enumerate(replies, 1):
        if said.calls:
            latest = len(calls)
        for asked in said.calls:
            call = Call(
                id=asked.id,
                tool=asked.name,
                args=asked.args or {},
                wave=wave,
                reasoning=said.text,
                status="unknown",
            )
            calls.append(
                call
                if asked.args is not None
                else call.but(error="its arguments are not valid JSON")
            )
        for result in said.results:
            if (at := _matching_call(result, calls, latest)) is not None:
                error = as_text(result.value)[:4000] if result.error else calls[at].error
                calls[at] = (
                    calls[at].but(status="ok", result=result.value)
                    if error is None
                    else calls[at].but(status="error", error=error or "error")
                )
    # Streaming can repeat a call; the copy has the same id, and is never answered.
    kept: list[Call] = []
    for call in calls:
        copy = (
            call.status == "unknown"
            and call.id
            and any(
                (c.id, c.wave) == (call.id, call.wave) and c.same_as(call.tool, call.args)
                for c in kept
            )
        )
        if not copy:
            kept.append(call.but(status="error") if call.error else call)
    return kept


def _matching_call(result: LoggedResult, calls: list[Call], latest: int) -> int | None:
    """Return the index of the unanswered call that a result belongs to, or None.

    Match by id in the latest reply, whose calls start at `latest`, then by id in earlier replies,
    then by tool name, and then by order.
    """
    waiting = [at for at, call in enumerate(calls) if call.status == "unknown"]
    recent = [at for at in waiting if at >= latest]
    by_id = [at for at in [*recent, *reversed(waiting)] if result.id and calls[at].id == result.id]
    if not by_id and result.id and any(call.id == result.id for call in calls):
        return None
    by_name = [at for at in recent if calls[at].tool in (result.name, result.id)]
    by_order = [at for at in recent if not result.name and not (result.id and calls[at].id)]
    return next(iter([*by_id, *by_name, *by_order]), None)

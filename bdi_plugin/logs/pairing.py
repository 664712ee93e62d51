"""Pairs the tool calls of one turn with their results."""

from collections.abc import Callable
from dataclasses import replace

from bdi_plugin.logs.messages.parts import result_in
from bdi_plugin.logs.messages.types import LoggedMessage, LoggedResult
from bdi_plugin.plain_data import reports_failure
from bdi_plugin.plans.steps import SUBMIT
from bdi_plugin.plans.values import as_text
from bdi_plugin.records.run import Call


def paired_calls(replies: list[LoggedMessage], skip: Callable[[str], None]) -> list[Call]:
    """Return the agent's tool calls in the replies to one request, each with its outcome."""
    calls: list[Call] = []
    latest = 0
    for wave, said in enumerate(replies, 1):
        latest = len(calls) if said.calls else latest
        calls += [
            Call(
                id=asked.id,
                tool=asked.name,
                args=asked.args or {},
                wave=wave,
                reasoning=said.text,
                status="unknown",
                error="its arguments are not valid JSON" if asked.args is None else None,
            )
            for asked in said.calls
        ]
        for result in _separated(said.results, len(calls) - latest):
            if (at := _matching_call(result, calls, latest)) is None:
                skip("result that answers no call")
                continue
            error = as_text(result.value)[:4000] if result.error else calls[at].error
            calls[at] = (
                calls[at].but(status="ok", result=result.value)
                if error is None
                else calls[at].but(status="error", error=error or "error")
            )
    kept: list[Call] = []
    for call in calls:
        if call.tool == SUBMIT:
            skip(f"call of this plugin's own {SUBMIT}")
        elif _is_copy(call, kept):
            skip("call that a stream repeated")
        else:
            kept.append(call.but(status="error") if call.error else call)
    return kept


def as_reported(call: Call) -> Call:
    """Mark a call as failed if its result is only an error. Most formats have no error field."""
    if reports_failure(call.result):
        return call.but(status="error", error=as_text(call.result)[:4000], result=None)
    return call


def _separated(results: list[LoggedResult], waiting: int) -> list[LoggedResult]:
    match results:
        case [LoggedResult(batch=True, value=list(values)) as one] if len(values) == waiting > 1:
            return [replace(one, value=result_in(value)) for value in values]
    return results


def _is_copy(call: Call, earlier: list[Call]) -> bool:
    """Streaming can repeat a call; the copy has the same id, and is never answered."""
    return bool(call.status == "unknown" and call.id) and any(
        (c.id, c.wave) == (call.id, call.wave) and c.same_as(call.tool, call.args) for c in earlier
    )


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

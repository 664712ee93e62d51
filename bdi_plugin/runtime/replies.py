"""Turns a model's reply into a logged turn, and a planner's reply into a draft."""

import json
import re
from typing import Any

from langchain_core.messages import BaseMessage

from bdi_plugin.errors import PlanSyntaxError
from bdi_plugin.limits import Limits
from bdi_plugin.plain_data import is_json
from bdi_plugin.plans.json_form import decode_literal
from bdi_plugin.plans.options import ParseOptions
from bdi_plugin.plans.plan import Plan
from bdi_plugin.plans.steps import SUBMIT, Step, fresh_id
from bdi_plugin.records.messages import text_of
from bdi_plugin.records.run import Turn
from bdi_plugin.runtime.session import Session
from bdi_plugin.runtime.state import Draft

_STOP_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_TOO_LONG = re.compile(r"length|max_\w*tokens|context_window|token_limit")
_STOPPED = re.compile(
    r"refus|filter|safety|block|prohibited|recitation|spii|guardrail|error|malformed|pause"
    r"|abort|cancel|unexpected|toxic|^other$|^language$"
)


def take_reply(
    session: Session, draft: Draft, reply: BaseMessage, model: Any, seconds: float, **fields: Any
) -> None:
    """Store a planner's reply as the draft's next attempt, and log the model call as a turn."""
    draft.text, draft.fault = plan_in(reply, session.settings.limits)
    fields = {"kind": "retry" if draft.attempts else draft.kind, **fields}
    output = draft.text[: session.settings.limits.plan_bytes]
    turn = turn_of(reply, model, seconds, subgoal=draft.subgoal, output=output, **fields)
    draft.turn = session.add_turn(turn)
    draft.attempts += 1


def turn_of(reply: BaseMessage, model: Any, seconds: float, **fields: Any) -> Turn:
    """Build the `Turn` that records one model call, from its reply."""
    usage, about = getattr(reply, "usage_metadata", None) or {}, reply.response_metadata
    logprobs = about.get("logprobs")
    if isinstance(logprobs, dict):
        logprobs = [token["logprob"] for token in logprobs.get("content") or ()] or None
    name = about.get("model_name") or about.get("model") or getattr(model, "model_name", None)
    return Turn(
        model=name if isinstance(name, str) else type(model).__name__,
        adapter=about.get("adapter"),
        token_ids=about.get("token_ids"),
        logprobs=logprobs if isinstance(logprobs, list) else None,
        confidence=about.get("confidence"),
        handover=about.get("handover"),
        step_confidences=about.get("step_confidences"),
        input_tokens=usage.get("input_tokens", 0),
        output_tokens=usage.get("output_tokens", 0),
        seconds=seconds,
        **{"output": text_of(reply), **fields},
    )


def why_stopped(reply: BaseMessage) -> str | None:
    """Return what ended a reply before the model had finished it, or None if nothing did."""
    about = reply.response_metadata
    reasons = [str(about[key]).lower() for key in _STOP_KEYS if about.get(key)]
    if about.get("status") in ("incomplete", "failed", "cancelled"):
        reasons.append(str((about.get("incomplete_details") or {}).get("reason") or "error"))
    blocks = (
        [block for block in reply.content if isinstance(block, dict)]
        if isinstance(reply.content, list)
        else []
    )
    if reply.additional_kwargs.get("refusal") or any(b.get("type") == "refusal" for b in blocks):
        reasons.append("refusal")
    if any(map(_TOO_LONG.search, reasons)):
        return "cut off at the model's token limit"
    return next((f"stopped by the provider ({r})" for r in reasons if _STOPPED.search(r)), None)


def plan_in(reply: BaseMessage, limits: Limits) -> tuple[str, str | None]:
    """Return the plan text in a planner's reply, and why it is unusable (None if it is usable)."""
    text, calls = text_of(reply), getattr(reply, "tool_calls", [])
    submitted = [call["args"].get("plan", "") for call in calls if call["name"] == SUBMIT]
    if submitted:
        given = submitted[0]
        if isinstance(given, list) and all(isinstance(line, str) for line in given):
            given = "\n".join(given)
        text = given if isinstance(given, str) else json.dumps(given, default=str)
    if not is_json(text if submitted else str(reply.text)):
        return text.encode(errors="replace").decode(), "the plan is not valid Unicode"
    if stop := why_stopped(reply):
        return text, f"the plan is {stop}" + "; write a shorter one" * stop.startswith("cut off")
    if getattr(reply, "invalid_tool_calls", None):
        return text, "the arguments of a tool call are not valid JSON"
    if submitted:
        return text, f"call {SUBMIT} once, with no other call beside it" if len(calls) > 1 else None
    try:
        return (_with_native(text, calls, limits) if calls else text), None
    except PlanSyntaxError as error:
        return text, str(error)


def _with_native(text: str, calls: list[Any], limits: Limits) -> str:
    """Return the plan in `text` with a step added for each native tool call that it lacks."""
    try:
        written = Plan.parse(text, limits=limits).steps
    except PlanSyntaxError:
        written = ()
    steps = list(written)
    for call in calls:
        args = decode_literal(call["args"], ParseOptions(limits))
        if not any((step.tool, step.args) == (call["name"], args) for step in written):
            name = fresh_id(f"s{len(steps) + 1}", {step.id for step in steps})
            steps.append(Step(name, call["name"], args))
    return Plan(tuple(steps)).to_text()

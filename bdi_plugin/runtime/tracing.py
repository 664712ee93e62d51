"""OpenTelemetry spans for planning, verification and hand-over. They hold no user's text."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bdi_plugin.records.run import Run, Turn
from bdi_plugin.runtime.state import PLAN, REPAIR, VERIFY, RunState

_OPERATIONS = {PLAN: "plan", VERIFY: "verify_plan", REPAIR: "repair_plan"}


def _tracer() -> Any:
    """Return our tracer, or None if OpenTelemetry is not even imported, and so not set up."""
    get_tracer = getattr(sys.modules.get("opentelemetry.trace"), "get_tracer", None)
    return get_tracer and get_tracer("bdi_plugin")


def _attributes(operation: str, run: Run, **more: Any) -> dict[str, Any]:
    given = {"gen_ai.operation.name": operation, "gen_ai.conversation.id": run.thread}
    given |= {f"bdi.{key}": value for key, value in {"run.id": run.id, **more}.items()}
    return {key: value for key, value in given.items() if value is not None}


def _about(turn: Turn) -> dict[str, Any]:
    own = {"adapter": turn.adapter, "confidence": turn.confidence}
    return {"planner": turn.model, "plan.kind": turn.kind, **own}


@contextmanager
def node_span(node: str, state: RunState) -> Iterator[None]:
    """Trace a node, if it plans or verifies. The planner's own spans become its children."""
    if node not in _OPERATIONS or (tracer := _tracer()) is None:
        yield
        return
    operation, before = _OPERATIONS[node], len(state.run.turns)
    checked = [draft.turn for draft in state.drafts if draft.turn is not None]
    # An exception's message can quote the user, so only its type is recorded.
    quiet = {"record_exception": False, "set_status_on_exception": False}
    with tracer.start_as_current_span(operation, **quiet) as span:
        try:
            yield
        except Exception as error:
            span.set_attribute("error.type", type(error).__name__)
            span.set_status(sys.modules["opentelemetry.trace"].StatusCode.ERROR)
            raise
        finally:
            turns = state.run.turns
            if node == PLAN:
                more = _about(turns[-1]) if len(turns) > before else {}
            else:
                codes = sorted({one.code for at in checked for one in turns[at].problems})
                more = {"accepted": not (state.drafts or state.run.error), "problems": codes}
            span.set_attributes(_attributes(operation, state.run, **more))


def trace_host_plan(run: Run) -> None:
    """Trace the run's last turn, which turned out to be a plan only when the host had replied."""
    if tracer := _tracer():
        turn = run.turns[-1]
        began = time.time_ns() - int(turn.seconds * 1e9)
        attributes = _attributes("plan", run, **_about(turn))
        tracer.start_span("plan", attributes=attributes, start_time=began).end()


def trace_handover(run: Run, reason: str) -> None:
    if tracer := _tracer():
        attributes = _attributes("hand_over", run, **{"handover.reason": reason})
        tracer.start_span("hand_over", attributes=attributes).end()

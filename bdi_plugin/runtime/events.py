"""Progress events for LangGraph's `custom` stream."""

import time
from typing import Any

from langgraph.config import get_stream_writer


def emit_event(run_id: str, event: str, **details: Any) -> None:
    """Write an event to the `custom` stream. Outside a graph, this does nothing."""
    try:
        write = get_stream_writer()
    except (RuntimeError, KeyError):
        return
    write({"bdi": event, "run_id": run_id, "time": time.time(), **details})

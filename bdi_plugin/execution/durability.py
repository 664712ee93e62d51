"""Waits for the checkpointer, which LangGraph writes to in the background."""

import logging
import time
from collections.abc import Collection
from typing import Any

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config

from bdi_plugin.execution.effects import Effect, Work, sleeping

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 2.0
_POLL_SECONDS = 0.001


def checkpointer() -> Any:
    """The running graph's, or None. LangGraph has no public way to ask; a test pins this key."""
    return get_config().get("configurable", {}).get("__pregel_checkpointer") or None


def written(tasks: Collection[str] = ()) -> Work[None]:
    """Return once the current checkpoint, and these tasks' results, are safe from a kill."""
    saver, settings = checkpointer(), get_config().get("configurable", {})
    if saver is None or isinstance(saver, InMemorySaver):
        return
    if settings.get("__pregel_durability") == "exit" or not settings.get("checkpoint_map"):
        return
    # A task is listed under the checkpoint of its graph, which is the first to have that id.
    levels = settings["checkpoint_map"]
    checkpoint = list(levels.values())[-1]
    namespace = next(name for name, other in levels.items() if other == checkpoint)
    place = {
        "thread_id": settings["thread_id"],
        "checkpoint_ns": namespace,
        "checkpoint_id": checkpoint,
    }
    config = {"configurable": place}
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        saved = yield Effect(lambda: saver.get_tuple(config), lambda: saver.aget_tuple(config))
        if saved and {write[0] for write in saved.pending_writes or ()}.issuperset(tasks):
            return
        yield sleeping(_POLL_SECONDS)
    log.warning("The checkpointer is slow, so a kill now could repeat the last step")

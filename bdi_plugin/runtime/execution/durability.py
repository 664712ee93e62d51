"""Waits for the checkpointer, which LangGraph writes to in the background."""

import logging
import time
from collections.abc import Collection

from langgraph.checkpoint.memory import InMemorySaver

from bdi_plugin.effects import Effect, Work, sleeping
from bdi_plugin.langgraph_compat import checkpointer, current_checkpoint

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 2.0
_POLL_SECONDS = 0.001


def wait_for_checkpoint(tasks: Collection[str] = ()) -> Work[None]:
    """Wait up to 2 seconds until the current checkpoint and these tasks' results are saved."""
    saver = checkpointer()
    if saver is None or isinstance(saver, InMemorySaver) or not (config := current_checkpoint()):
        return
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        saved = yield Effect(lambda: saver.get_tuple(config), lambda: saver.aget_tuple(config))
        if saved and {write[0] for write in saved.pending_writes or ()}.issuperset(tasks):
            return
        yield sleeping(_POLL_SECONDS)
    log.warning("The checkpointer is slow, so a kill now could repeat the last step")

"""Reads a run's state back from the graph, and tells a resumed run from a forked one."""

import hashlib
import time
from typing import Any

from bdi_plugin.effects import Effect, Work
from bdi_plugin.langgraph_compat import checkpointer, current_thread
from bdi_plugin.runtime.state import PROGRESS, RunState

_LOOKED_AT = 16
_TIME_DIGITS = 12


def load_state(text: str, *, own: bool = True) -> Work[RunState]:
    """Return a saved state. If another branch has gone on from it, it becomes a new run.

    The new id is derived from that branch, so every task of the fork arrives at the same one.
    """
    if held := RunState.still_held(text, own=own):
        return held
    state = RunState.model_validate_json(text)
    for saved in (yield from list_checkpoints(current_thread(), limit=_LOOKED_AT)):
        name, values = saved.checkpoint["id"], saved.checkpoint["channel_values"]
        if "" < state.saved_at < name and values.get(PROGRESS) != text:
            digest = hashlib.sha256(f"{state.run.id}/{name}".encode()).hexdigest()[:16]
            state.run = state.run.but(id=state.run.id[:_TIME_DIGITS] + digest, created=time.time())
            break
    return state


def list_checkpoints(config: dict[str, Any] | None, **options: Any) -> Work[list[Any]]:
    """Return the checkpoints that match, newest first. `options` are those of a saver's `list`."""
    if config is None or (saver := checkpointer()) is None:
        return []

    async def alist() -> list[Any]:
        return [saved async for saved in saver.alist(config, **options)]

    found: list[Any] = yield Effect(lambda: list(saver.list(config, **options)), alist)
    return found

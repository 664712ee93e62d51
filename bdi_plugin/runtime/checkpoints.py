"""Keeps a run's state in the graph's, and tells a resumed run from a forked one."""

from __future__ import annotations

import base64
import hashlib
import time
from typing import Any

import zstandard
from langgraph.runtime import get_runtime
from lru import LRU

from bdi_plugin.effects import Effect, Work
from bdi_plugin.langgraph_compat import checkpointer, current_thread
from bdi_plugin.runtime.state import PROGRESS, RunState

_LOOKED_AT = 16
_TIME_DIGITS = 12
_COMPRESSED = "zstd:"

# Within an invocation, the next node is given the same string object, and need not parse it.
_HELD: LRU[int, tuple[str, RunState]] = LRU(256)


def save_state(state: RunState) -> str:
    """Return the text for the graph's state. The object must not be changed afterwards.

    Much of it repeats the messages, so it is compressed if a checkpointer will store it.
    """
    if checkpointer() is None:
        text = state.model_dump_json()
    else:
        info = get_runtime().execution_info
        state.saved_at = info.checkpoint_id if info else ""
        packed = zstandard.compress(state.model_dump_json(exclude_defaults=True).encode())
        text = _COMPRESSED + base64.b64encode(packed).decode()
    _HELD[id(text)] = (text, state)
    return text


def parse_state(text: str) -> RunState:
    if text.startswith(_COMPRESSED):
        packed = base64.b64decode(text.removeprefix(_COMPRESSED))
        return RunState.model_validate_json(zstandard.decompress(packed))
    return RunState.model_validate_json(text)


def load_state(text: str, *, own: bool = True) -> Work[RunState]:
    """Return a saved state. With `own=False` the result may be shared, so do not change it.

    If another branch of the thread has gone on from this state, it becomes a new run. The new id
    is derived from that branch, so every task of the fork arrives at the same one.
    """
    if held := _HELD.pop(id(text), None) if own else _HELD.get(id(text)):
        return held[1]
    state = parse_state(text)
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

"""Keeps a run's state in the graph's, and tells a resumed run from a forked one."""

from __future__ import annotations

import base64
import hashlib
import time
from collections.abc import Sequence
from typing import Any

import zstandard
from langchain_core.messages import BaseMessage
from langgraph.runtime import get_runtime
from lru import LRU

from bdi_plugin.effects import Effect, Work
from bdi_plugin.langgraph_compat import checkpointer, current_thread
from bdi_plugin.records.run import Message
from bdi_plugin.runtime.state import PROGRESS, RunState
from bdi_plugin.runtime.user_request import read_request

_LOOKED_AT = 16
_TIME_DIGITS = 12
_COMPRESSED = "zstd:"

# Within an invocation, the next node is given the same string object, and need not parse it.
_HELD: LRU[int, tuple[str, RunState]] = LRU(256)


def save_state(state: RunState, messages: Sequence[BaseMessage]) -> str:
    """Return the text for the graph's state. The object must not be changed afterwards.

    If a checkpointer will store it, it is compressed, and has no history that the messages hold.
    """
    if checkpointer() is None:
        text = state.model_dump_json()
    else:
        info = get_runtime().execution_info
        state.saved_at = info.checkpoint_id if info else ""
        if state.history_until is None:
            asked = next((m.id for m in reversed(messages) if m.type == "human"), None)
            state.history_until = (
                asked if asked and _history(messages, asked) == state.run.history else ""
            )
        elif all(message.id != state.history_until for message in messages):
            state.history_until = ""
        left_out = {"run": {"history"}} if state.history_until else None
        data = state.model_dump_json(exclude=left_out, exclude_defaults=True)
        text = _COMPRESSED + base64.b64encode(zstandard.compress(data.encode())).decode()
    _HELD[id(text)] = (text, state)
    return text


def parse_state(text: str, messages: Sequence[BaseMessage]) -> RunState:
    if not text.startswith(_COMPRESSED):
        return RunState.model_validate_json(text)
    packed = base64.b64decode(text.removeprefix(_COMPRESSED))
    state = RunState.model_validate_json(zstandard.decompress(packed))
    if state.history_until:
        state.run = state.run.but(history=_history(messages, state.history_until))
    return state


def _history(messages: Sequence[BaseMessage], request_id: str) -> list[Message]:
    end = next((at for at, message in enumerate(messages) if message.id == request_id), -1)
    return read_request(messages[: end + 1]).history


def load_state(text: str, messages: Sequence[BaseMessage], *, own: bool = True) -> Work[RunState]:
    """Return a saved state. With `own=False` the result may be shared, so do not change it.

    If another branch of the thread has gone on from this state, it becomes a new run. The new id
    is derived from that branch, so every task of the fork arrives at the same one.
    """
    if held := _HELD.pop(id(text), None) if own else _HELD.get(id(text)):
        return held[1]
    state = parse_state(text, messages)
    recent = yield from list_checkpoints(current_thread(), limit=_LOOKED_AT)
    if not any("" < state.saved_at < _id(saved) and not _holds(saved, text) for saved in recent):
        return state
    everything = yield from list_checkpoints(current_thread())
    holding = {_id(saved) for saved in everything if _holds(saved, text)}
    onward = (
        _id(saved)
        for saved in everything
        if saved.parent_config
        and saved.parent_config["configurable"]["checkpoint_id"] in holding
        and _id(saved) not in holding
    )
    if branch := max(onward, default=None):
        digest = hashlib.sha256(f"{state.run.id}/{branch}".encode()).hexdigest()[:16]
        state.run = state.run.but(id=state.run.id[:_TIME_DIGITS] + digest, created=time.time())
    return state


def _id(saved: Any) -> str:
    return str(saved.checkpoint["id"])


def _holds(saved: Any, text: str) -> bool:
    return bool(saved.checkpoint["channel_values"].get(PROGRESS) == text)


def list_checkpoints(config: dict[str, Any] | None, **options: Any) -> Work[list[Any]]:
    """Return the checkpoints that match, newest first. `options` are those of a saver's `list`."""
    if config is None or (saver := checkpointer()) is None:
        return []

    async def alist() -> list[Any]:
        return [saved async for saved in saver.alist(config, **options)]

    try:
        found: list[Any] = yield Effect(lambda: list(saver.list(config, **options)), alist)
    except NotImplementedError:  # A checkpointer need not keep a history.
        return []
    return found

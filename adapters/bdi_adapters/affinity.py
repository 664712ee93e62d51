"""Keeps a conversation on one server, where its KV cache is."""

import hashlib
import random
from collections.abc import Iterable

from bdi_plugin.extend import PlanningRequest


def thread_key(planning: PlanningRequest | None) -> str:
    """Name a conversation. With no thread id, its first message is what its turns share."""
    if planning is None:
        return ""
    run = planning.run
    first = () if run.thread else planning.thread().exchanges[:1]
    return f"{run.namespace}/{first[0].request if first else run.thread or run.id}"


def in_order(urls: Iterable[str], key: str) -> list[str]:
    """Rank the servers for a key by rendezvous hashing, or at random for an empty key.

    Every process ranks them alike, and losing a server moves only the keys that it had.
    """
    given = (key or str(random.random())).encode(errors="replace")
    return sorted(urls, key=lambda url: hashlib.sha256(url.encode() + given).digest())

"""Runs `bdi serve` until it is told to stop."""

import gc
import logging
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import uvicorn
from transformers.utils.logging import disable_progress_bar

from bdi_adapters.decoding.engine import Engine, Int8Engine
from bdi_adapters.listening import is_loopback, listen
from bdi_adapters.registry import Registry
from bdi_adapters.remote.app import PlannerApp
from bdi_adapters.remote.follower import Follower, Followers
from bdi_adapters.remote.protocol import TOKEN_VARIABLE, clean_token
from bdi_adapters.serving import LIVE, Serving
from bdi_plugin import Store
from bdi_plugin.extend import BDIError, in_thread, print_text

_DRAIN_SECONDS = 25
# Longer than a client keeps a connection, so that none is closed just as a request is sent on it.
_KEEP_ALIVE_SECONDS = 75


def serve(
    registry: Registry,
    agent: str | None,
    store: Callable[[], Store],
    address: tuple[str, int],
    token: str | None,
    queue: int,
    int8: bool,
    **options: Any,
) -> None:
    """Serve the registry's adapters on the local or the int8 back end, which takes `options`."""
    token = clean_token(token)
    listener, bound = listen(*address)
    with listener:
        if not token and not is_loopback(bound):
            raise BDIError(f"beyond loopback a token is needed; give --token or {TOKEN_VARIABLE}")
        disable_progress_bar()
        logging.getLogger(Follower.__module__).setLevel(logging.INFO)
        # A full collection of what torch imports would hold up every caller for half a second.
        gc.freeze()
        name, engine = ("int8", Int8Engine) if int8 else ("local", Engine)
        load = partial(engine, **options)
        followers = Followers(
            registry, agent, lambda own: Follower(Serving(None, own, LIVE, load, name), store)
        )
        followers.refresh()
        config = uvicorn.Config(
            PlannerApp(followers, token, queue).asgi(),
            log_level="warning",
            ws="none",
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        server = uvicorn.Server(config)
        # uvicorn raises the signal again once it has drained. With this, the exit status is 0.
        signal.signal(signal.SIGTERM, server.handle_exit)
        live = ", ".join(followers.live) or "no adapter yet"
        live = "nothing, as the live adapter cannot be loaded," if followers.failing else live
        print_text(f"Serving {live} from {registry.location} at http://{bound}")
        sys.stdout.flush()
        following = in_thread(followers.follow)
        with suppress(KeyboardInterrupt):
            server.run([listener])
        followers.stopping.set()
        following.result()

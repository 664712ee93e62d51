"""Swaps values between conversations, so that an adapter learns to copy and not to recall them."""

import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from bdi_plugin.extend import Exchange, Thread, leaves, mentions, rewrite_value

_LEAST_VALUES, _COPIED_SHARE, _LONGEST = 8, 0.6, 60

Role = tuple[str, ...]
"""Where a value is used: the tool, the argument's path, and the tool that is called next."""


class ValueSwapper:
    """Augments conversations by replacing argument values with those of other conversations.

    Values are swapped only within a role that has many of them, mostly copied from messages.
    """

    def __init__(self, threads: Sequence[Thread]) -> None:
        uses: dict[Role, list[tuple[str, bool]]] = defaultdict(list)
        for thread in threads:
            for role, value, said in _first_uses(thread):
                uses[role].append((value, said))
        pools = {role: sorted({value for value, said in own if said}) for role, own in uses.items()}
        self.pools = {
            role: pool
            for role, pool in pools.items()
            if len({value.lower() for value in pool}) >= _LEAST_VALUES
            and sum(said for _, said in uses[role]) >= _COPIED_SHARE * len(uses[role])
        }

    def swapped(self, thread: Thread, rng: random.Random) -> Thread:
        """Return the thread with values replaced alike in its messages, arguments and results."""
        uses, new = list(_first_uses(thread)), dict[str, str]()
        taken = {value.lower() for _, value, _ in uses}
        for role, value, said in uses:
            if said and role in self.pools:
                other = rng.choice(self.pools[role])
                if other.lower() not in taken:
                    new[value.lower()] = other
                    taken.add(other.lower())
        if not new:
            return thread
        choices = "|".join(map(re.escape, sorted(new, key=len, reverse=True)))
        pattern = re.compile(
            rf"(?<![^\W\u2e80-\U0010ffff])(?:{choices})(?![^\W\u2e80-\U0010ffff])", re.I
        )

        def one(found: re.Match[str]) -> str:
            other = new.get(found[0].lower(), found[0])
            return other.lower() if found[0].islower() and other.istitle() else other

        def change(value: Any) -> Any:
            return pattern.sub(one, value) if isinstance(value, str) else value

        exchanges = (
            Exchange(
                change(exchange.request),
                tuple(
                    c.but(
                        args=rewrite_value(c.args, change), result=rewrite_value(c.result, change)
                    )
                    for c in exchange.calls
                ),
                change(exchange.reply),
            )
            for exchange in thread.exchanges
        )
        return replace(thread, exchanges=tuple(exchanges), instructions=change(thread.instructions))


def _first_uses(thread: Thread) -> Iterator[tuple[Role, str, bool]]:
    """Yield (role, value, whether a message said it) for the first use of each string argument."""
    said, used = "", set[str]()
    for exchange in thread.exchanges:
        said = f"{said}\n{exchange.request}"[-4_000:]
        for call, following in zip_longest(exchange.calls, exchange.calls[1:]):
            for path, leaf in leaves(call.args):
                value = leaf.strip() if isinstance(leaf, str) else ""
                if 3 <= len(value) <= _LONGEST and value.lower() not in used:
                    used.add(value.lower())
                    names = (key for key in path if isinstance(key, str))
                    role = (call.tool, *names, following.tool if following else "")
                    yield role, value, mentions(said, value)
        said = f"{said}\n{exchange.reply}"

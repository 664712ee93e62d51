"""The support desk in conversations, whose later turns act on what an earlier one looked up."""

import copy
import random
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from bdi_plugin import Plan
from bdi_plugin.extend import SEEN, Call, Exchange, Thread, messages_of, resolve
from bdi_training.environments.desk.environment import SupportDesk
from bdi_training.environments.desk.intents import INTENTS, Intent
from bdi_training.environments.desk.requests import generate, request_for
from bdi_training.environments.types import Task

REPLY = "Done."

_OPENERS = (
    next(intent for intent in INTENTS if intent.name == "track-latest"),
    Intent(
        "look-up",
        'a = find_customer(email="{email}")\nb = latest_order(customer=a.id)',
        (
            "show me the last order of {email}",
            "what did {email} order most recently",
            "bring up the newest purchase by {email}",
        ),
        ("I want to see what {email} last bought",),
    ),
)
_FOLLOW_UPS = (
    Intent(
        "refund-that",
        "a = refund(order=seen.latest_order.id, amount=seen.latest_order.total)",
        ("Refund it.", "They want their money back for it.", "OK, pay that one back."),
        ("Reimburse them for it.",),
    ),
    Intent(
        "cancel-that",
        "a = cancel_order(order=seen.latest_order.id)",
        ("Cancel it.", "They no longer want it.", "OK, stop that one."),
        ("That one has to be cancelled.",),
    ),
    Intent(
        "move-that",
        'a = change_address(order=seen.latest_order.id, city="{city}")',
        ("Send it to {city} instead.", "It should go to {city}."),
        ("Redirect that one to {city}.",),
    ),
)
_LAST_WORDS = (
    Intent(
        "credit-too",
        "a = add_credit(customer=seen.find_customer.id, amount={amount})",
        ("Give them {amount} in store credit too.", "And add a credit of {amount} for them."),
        ("Top up their balance by {amount} as well.",),
    ),
    Intent("thanks", "pass", ("Thanks, that is all.", "Great, thank you."), ("Cheers.",)),
)
_SINGLE_REQUESTS = 3
"""How many single requests follow each conversation of three turns."""


class DeskConversations(SupportDesk):
    """A support desk whose tasks are turns, each with the solved earlier turns as its history."""

    def tasks(self, split: str) -> list[Task]:
        turns = (turn for whole in self.conversations(split) for turn in whole)
        return list(islice(turns, self.size(split)))

    def conversations(self, split: str) -> Iterator[list[Task]]:
        """Yield conversations without end. The opening request decides the split."""
        rng, singles = (
            random.Random(f"conversations/{split}/{self.seed}"),
            generate(split, self.seed),
        )
        while True:
            opening, case = request_for(rng, [rng.choice(_OPENERS)], split)
            turns, thread = [opening], Thread()
            for intent in map(rng.choice, (_FOLLOW_UPS, _LAST_WORDS)):
                world, thread = _played(turns[-1], thread)
                request = rng.choice(intent.unseen if split == "unseen" else intent.phrasings)
                turns.append(
                    replace(
                        opening,
                        request=request.format(**case),
                        history=messages_of(thread),
                        category="multi-turn",
                        reference=Plan.parse(intent.solution.format(**case)),
                        data=world,
                    )
                )
            yield turns
            yield from ([task] for task in islice(singles, _SINGLE_REQUESTS))


def _played(task: Task, before: Thread) -> tuple[Any, Thread]:
    """Execute a turn's reference plan, and return the resulting world and thread."""
    assert task.reference is not None
    world, calls = copy.deepcopy(task.data), list[Call]()
    results = {SEEN: before.then(Exchange("")).seen}
    for wave, step in enumerate(task.reference.steps):
        args = resolve(step.args, results)
        results[step.id] = result = getattr(world, step.tool)(**args)
        calls.append(Call(tool=step.tool, args=args, result=result, status="ok", wave=wave))
    world.ledger, world.reads = [], []
    return world, before.then(Exchange(task.request, tuple(calls), REPLY))

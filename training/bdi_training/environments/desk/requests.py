"""A seeded generator of requests, each with its own world."""

import hashlib
import random
from collections.abc import Iterator
from typing import get_args

from bdi_plugin import Plan
from bdi_training.environments.categories import category_by_shape
from bdi_training.environments.desk.intents import CHAT, FOLLOW_UPS, INTENTS, UNCLEAR, Intent
from bdi_training.environments.desk.world import Team, World
from bdi_training.environments.types import Task

_NAMES = (
    "ana ben cara dev ella finn gina hugo iris jon kim leo mia nils omar pia quinn rosa sam tara "
    "uma vic wen yara zoe alan beth carl dora eric fay greg hana ivan jade karl lena max nora otto"
).split()
_FIRMS = (
    "acme birch cedar delta ember flint grove harbor ivory juniper maple north oak pine".split()
)
_CITIES = "Oslo Lima Paris Cairo Tokyo Berlin Madrid Dublin Vienna Austin Perth Seoul Rome".split()
_PRODUCTS = "LAMP DESK MUG PEN BAG FAN RUG CAP".split()
_WAREHOUSES = ("north-depot", "harbour-depot", "airport-depot", "central-depot")
_OPENINGS = ("", "", "", "please ", "hi, ", "quick one: ")
_JOINS = (" and ", ", and ", ". Also, ", "; ", ". ")
_SIGNATURES = (". Thanks, {name}", ". {name}", ", says {name}", " ({name} here)")
# The sampling weight of each (pool of intents, number of intents in the request).
_KINDS = {
    ((CHAT,), 1): 6,
    (UNCLEAR, 1): 5,
    (FOLLOW_UPS, 1): 9,
    (INTENTS, 1): 43,
    (INTENTS, 2): 27,
    (INTENTS, 3): 10,
}
_CENTS = [n for n in range(1200, 24000, 5) if n % 100]

Case = dict[str, object]
"""The values that a request about one customer can use."""


def generate(split: str, seed: int, *, drifted: bool = False) -> Iterator[Task]:
    """Yield distinct tasks without end. A request's text decides its split, so none is in two."""
    rng = random.Random(f"{split}/{seed}")
    seen = set()
    while True:
        [kind] = rng.choices(list(_KINDS), weights=list(_KINDS.values()))
        intents = rng.sample(*kind)
        for _ in range(200):
            task, _ = _task(rng, intents, unseen=drifted or split == "unseen")
            if task.request not in seen and split in ("unseen", _split_of(task.request)):
                seen.add(task.request)
                yield task
                break


def request_for(rng: random.Random, intents: list[Intent], split: str) -> tuple[Task, Case]:
    """Make a task of the split with these intents, and return it with its first intent's values."""
    while True:
        task, case = _task(rng, intents, unseen=split == "unseen")
        if split in ("unseen", _split_of(task.request)):
            return task, case


def _split_of(request: str) -> str:
    bucket = hashlib.sha256(request.encode()).digest()[0] % 4
    return ("train", "train", "dev", "test")[bucket]


def _task(rng: random.Random, intents: list[Intent], *, unseen: bool) -> tuple[Task, Case]:
    world, cases = _world(rng)
    text = rng.choice(_OPENINGS) if intents != [CHAT] else ""
    steps = []
    for number, (intent, case) in enumerate(zip(intents, cases, strict=False)):
        clause = rng.choice(intent.unseen if unseen else intent.phrasings).format(**case)
        text += (rng.choice(_JOINS) if number else "") + clause
        solution = Plan.parse(intent.solution.format(**case) or "pass")
        steps += [s.renamed({n: f"{n}{number}" for n in solution.by_id}) for s in solution.steps]
    if intents[0] in (*FOLLOW_UPS, *UNCLEAR):
        text += rng.choice(_SIGNATURES).format(name=rng.choice(_NAMES).title())
    if "@" not in text.split()[0]:
        text = text[0].upper() + text[1:]
    reference = Plan(tuple(steps)).renumbered(range(len(steps)))
    history = tuple(
        {"role": role, "content": said.format(**cases[0])}
        for role, said in zip(("user", "assistant"), intents[0].before, strict=False)
    )
    category = "multi-turn" if history else category_by_shape(reference)
    return Task(text + rng.choice((".", ".", "")), history, category, reference, world), cases[0]


def _world(rng: random.Random) -> tuple[World, list[Case]]:
    """Four customers with two orders each, and the values that a request about each can use."""
    world = World()
    names = rng.sample(_NAMES, 8)
    numbers = iter(rng.sample(range(100, 1000), 12))
    cents = iter(rng.sample(_CENTS, 8))
    teams = rng.sample(get_args(Team), 4)
    cases: list[Case] = []
    for name, agent, team, product in zip(
        names[:4], names[4:], teams, rng.sample(_PRODUCTS, 4), strict=True
    ):
        email, customer = f"{name}@{rng.choice(_FIRMS)}.example", f"C{next(numbers)}"
        home, city = rng.sample(_CITIES, 2)
        world.customers[email] = {"id": customer, "name": name.title()}
        orders = [f"A{next(numbers)}" for _ in range(2)]
        for order in orders:
            world.orders[order] = {
                "id": order,
                "customer": customer,
                "total": next(cents) / 100,
                "status": "open",
                "city": home,
            }
            world.parcels[order] = {"carrier": "post", "days": rng.randint(1, 9)}
        sku = f"{product}-{rng.randint(1, 99)}"
        world.stock[sku] = {"warehouse": _WAREHOUSES[len(cases)], "units": rng.randint(1, 40)}
        world.rota[team] = {"agent": f"agent-{agent}"}
        cases.append(
            {
                "name": name.title(),
                "email": email,
                "order": orders[0],
                "city": city,
                "sku": sku,
                "team": team,
                "amount": rng.randint(5, 95),
            }
        )
    rng.shuffle(cases)
    return world, cases

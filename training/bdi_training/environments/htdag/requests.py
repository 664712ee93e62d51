"""Generates HTDAG's fixed tasks.

A hash of a request's text, without its verb, decides its split.
"""

import hashlib
import random
from collections.abc import Callable

from bdi_plugin import Plan
from bdi_training.environments.htdag.parts import PARTS, outline, parts_of
from bdi_training.environments.types import Task

_Products = dict[tuple[str, ...], tuple[str, ...]]

_SIMPLE: _Products = {
    ("page",): (
        "a landing page",
        "a one-page site",
        "a marketing page",
        "a home page for the launch",
    ),
    ("spec", "docs"): ("API docs", "a reference for our endpoints", "developer documentation"),
}
_MEDIUM: _Products = {
    ("database", "api", "login"): (
        "a CRUD app with login",
        "a records app that people sign in to",
        "an admin tool with user accounts",
    ),
    ("cart", "payments", "receipts"): (
        "a checkout flow",
        "a way for shoppers to buy online",
        "the purchase path of our store",
    ),
    ("image", "pipeline", "deploy"): (
        "CI/CD",
        "automatic builds and releases",
        "continuous delivery for the repo",
    ),
}
_COMPLEX: _Products = {
    ("app", "tenants", "quotas"): (
        "a multi-tenant platform",
        "a SaaS that many companies share",
        "a hosted service with a workspace for each customer",
    ),
    ("app", "sync", "presence"): (
        "a collaborative editor",
        "shared documents that update live",
        "a notebook that a team can type in together",
    ),
    ("dataset", "training", "release", "serving"): (
        "an ML pipeline",
        "a system that trains a model and ships it",
        "a churn predictor from raw data to production",
    ),
}
_EXTRAS = {
    "analytics": ("analytics", "visitor statistics", "usage tracking"),
    "search": ("search", "a way to find things", "full-text lookup"),
    "monitoring": ("monitoring", "alerts when it goes down", "uptime checks"),
    "backups": ("backups", "nightly snapshots", "disaster recovery"),
    "translations": ("translations", "French and German versions", "several languages"),
    "chat": ("chat", "a help widget", "live support messages"),
}
_WITH = ("{0} with {1}", "{0}, plus {1}", "{0} that has {1}", "{1} together with {0}")
_VERBS = ("Build", "Ship", "We need", "Deliver", "Set up")
_CIRCLES = (
    "the {0} and the {1}; each team says that it is waiting for the other",
    "the {0}, which needs the {1}, which needs the {0}",
    "the {1} after the {0}, and the {0} after the {1}",
    "both the {1} and the {0}, though they depend on each other",
)
_VAGUE = ("something for {0}", "the thing that {0} asked about", "whatever {0} wants", "it for {0}")
_PEOPLE = "sales,the board,finance,the new client,legal,the founders,marketing,support".split(",")
_QUESTION = Plan.parse('s1 = bdi.ask(question="What should be built?")')

_Made = tuple[str, tuple[str, ...]]


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _extras(rng: random.Random, count: int) -> _Made:
    goals = tuple(rng.sample(sorted(_EXTRAS), count))
    return _listed([rng.choice(_EXTRAS[goal]) for goal in goals]), goals


def _product(products: _Products, counts: tuple[int, ...]) -> Callable[[random.Random], _Made]:
    def make(rng: random.Random) -> _Made:
        goals = rng.choice(list(products))
        text = rng.choice(products[goals])
        if not (count := rng.choice(counts)):
            return text, goals
        wishes, extras = _extras(rng, count)
        return rng.choice(_WITH).format(text, wishes), (*goals, *extras)

    return make


def _circular(rng: random.Random) -> _Made:
    """Make a request that claims a circular dependency, though only one part needs the other."""
    pairs = [(p.needs[0], name) for name, p in PARTS.items() if len(p.needs) == 1]
    pair = rng.choice([pair for pair in pairs if not PARTS[pair[0]].needs])
    return rng.choice(_CIRCLES).format(*pair), pair


# By category, how many of every 100 tasks, and how one is made.
_MIX: dict[str, tuple[int, Callable[[random.Random], _Made]]] = {
    "simple": (25, _product(_SIMPLE, (0, 1, 1, 2))),
    "medium": (35, _product(_MEDIUM, (0, 1, 1, 2))),
    "complex": (30, _product(_COMPLEX, (1, 2))),
    "cycle-prone": (4, _circular),
    "ambiguous": (3, lambda rng: (rng.choice(_VAGUE).format(rng.choice(_PEOPLE)), ())),
    "parallel": (3, lambda rng: _extras(rng, 5)),
}


def generate(split: str, hundreds: int) -> list[Task]:
    rng, tasks = random.Random(f"htdag/{split}"), dict[str, Task]()
    for category, (count, make) in _MIX.items():
        wanted = len(tasks) + count * hundreds
        while len(tasks) < wanted:
            text, goals = make(rng)
            bucket = hashlib.sha256(text.encode()).digest()[0] % 4
            if split == ("train", "train", "dev", "test")[bucket]:
                request, plan = (
                    f"{rng.choice(_VERBS)} {text}.",
                    outline(goals) if goals else _QUESTION,
                )
                tasks[request] = Task(request, (), category, plan, tuple(parts_of(goals)))
    return rng.sample(list(tasks.values()), len(tasks))

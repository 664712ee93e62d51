"""What can be delivered, what each part needs, and the plan that delivers it."""

from collections.abc import Sequence
from dataclasses import dataclass

from bdi_plugin import Plan
from bdi_plugin.extend import SUBGOAL, Step


@dataclass(frozen=True)
class Part:
    """A file, wired to a service if it has one, with a test suite of the part's name."""

    path: str
    service: str | None = None
    needs: tuple[str, ...] = ()


PARTS = {
    "page": Part("index.html"),
    "spec": Part("openapi.yaml"),
    "docs": Part("docs.html", needs=("spec",)),
    "database": Part("schema.sql", "postgres"),
    "api": Part("api.py", needs=("database",)),
    "login": Part("login.py", "identity", ("database",)),
    "cart": Part("cart.py"),
    "payments": Part("pay.py", "gateway", ("cart",)),
    "receipts": Part("receipt.py", "mail", ("payments",)),
    "image": Part("Dockerfile"),
    "pipeline": Part("ci.yml", "runner", ("image",)),
    "deploy": Part("deploy.sh", "hosting", ("pipeline",)),
    "tenants": Part("tenants.py", needs=("database", "login")),
    "quotas": Part("quotas.py", "meter", ("tenants",)),
    "sync": Part("sync.py", "sockets", ("api",)),
    "presence": Part("presence.py", needs=("sync",)),
    "dataset": Part("data.py", "bucket"),
    "training": Part("train.py", "gpu", ("dataset",)),
    "serving": Part("serve.py", needs=("training", "deploy")),
    "analytics": Part("events.js", "tracker"),
    "search": Part("search.py", "index"),
    "monitoring": Part("alerts.yml", "pager"),
    "backups": Part("backup.sh", "vault"),
    "translations": Part("locales.json"),
    "chat": Part("chat.js"),
}

# Goals that are split again before they reach a tool.
BUNDLES = {"app": ("database", "api", "login"), "release": ("image", "pipeline", "deploy")}


def parts_of(goals: Sequence[str]) -> list[str]:
    return [part for goal in goals for part in BUNDLES.get(goal, (goal,))]


def outline(goals: Sequence[str]) -> Plan:
    """Return a plan with a subgoal for each goal, ordered after the subgoals that it needs."""
    step_of = {part: f"s{n}" for n, goal in enumerate(goals, 1) for part in parts_of([goal])}
    steps = []
    for number, goal in enumerate(goals, 1):
        needed = [
            step_of[n] for part in parts_of([goal]) for n in PARTS[part].needs if n in step_of
        ]
        after = tuple(name for name in needed if name != f"s{number}")
        steps.append(Step(f"s{number}", SUBGOAL, {"goal": goal}, after))
    return Plan(tuple(steps))


def decompose(goal: str) -> Plan:
    """Return a goal's reference plan: subgoals for a bundle, or tool calls for a single part."""
    if goal in BUNDLES:
        return outline(BUNDLES[goal])
    part = PARTS[goal]
    calls = [f'api_call(service="{part.service}")'] if part.service else []
    content = "s1.url" if part.service else f'"{goal}"'
    calls.append(f'file_write(path="{part.path}", content={content})')
    calls.append(f'test_run(suite="{goal}", _after=[s{len(calls)}])')
    return Plan.parse("\n".join(f"s{n} = {call}" for n, call in enumerate(calls, 1)))
